file(GLOB sources CONFIGURE_DEPENDS *.c)
av_add_program(soak SOURCES ${sources}
  LIBRARIES test_support av_kverbs av_scif av_mlx5 av_ibverbs rdmacm uring)
