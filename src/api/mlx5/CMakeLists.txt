file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
av_add_api_library(av_mlx5 SONAME libmlx5.so.1 SOURCES ${sources} VERSION_SCRIPT libmlx5.map
  LIBRARIES av_ibverbs)
