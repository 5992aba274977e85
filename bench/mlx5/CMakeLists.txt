av_add_program(doorbells SOURCES doorbells.c ../scale/measure.c
  LIBRARIES test_support mlx5_by_hand av_mlx5 av_ibverbs)
target_include_directories(doorbells PRIVATE ../scale)
