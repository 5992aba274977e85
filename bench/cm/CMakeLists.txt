av_add_program(cycles SOURCES cycles.c ../scale/measure.c ${PROJECT_SOURCE_DIR}/tests/cm/common.c
  LIBRARIES test_support rdmacm ibverbs)
