add_library(scif_test_support STATIC common.c)
target_link_libraries(scif_test_support PUBLIC test_support av_scif)
target_include_directories(scif_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)

av_add_program_test(scif_connections SOURCES connection_test.c stream_test.c
  LIBRARIES scif_test_support LABELS sanitize)
av_add_program_test(scif_memory SOURCES window_test.c transfer_test.c
  LIBRARIES scif_test_support memory_support LABELS sanitize)
av_add_program_test(scif_timeout SOURCES timeout_test.c LIBRARIES scif_test_support)
if(NOT ANYVERBS_INSTRUMENT AND NOT CMAKE_CROSSCOMPILING)
  av_add_test(scif_from_cxx COMMAND from-cxx BARE)
endif()
