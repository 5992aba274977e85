av_add_program(scale SOURCES measure.c connections.c regions.c threads.c
  LIBRARIES test_support ibverbs)
