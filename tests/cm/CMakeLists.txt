av_add_program_test(rdmacm_test SOURCES common.c bind_test.c channel_test.c closing_test.c
  command_test.c connect_test.c
  LIBRARIES test_support rdmacm ibverbs -Wl,--export-dynamic-symbol=pthread_testcancel
  NETNS LABELS sanitize)

av_add_program_test(rdmacm_linux SOURCES common.c linux_test.c
  LIBRARIES test_support rdmacm ibverbs ADMIN LABELS sanitize)

av_add_program_test(rdmacm_explained SOURCES common.c explanations_test.c mistakes_test.c
  ../diag/explained.c LIBRARIES test_support rdmacm ibverbs NETNS LABELS sanitize)

set(own_wire clock_gettime av_timer_arm av_report av_mad_serve av_mad_listen av_mad_send
  av_mad_refused)
list(TRANSFORM own_wire PREPEND -Wl,--wrap=)
av_add_unit_test(cm_wire_test SOURCES wire.c wire_test.c ../timing/scheduler.c
  LIBRARIES test_support ${own_wire} -Wl,--wrap=av_activity_add LABELS sanitize)
av_add_fuzzer(cm_fuzzer SOURCES wire.c cm_fuzzer.c LIBRARIES ${own_wire})

av_add_test(sum_and_wait COMMAND /usr/bin/python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_programs.py
  BARE NETNS TIMEOUT 900)
av_add_test(sum_on_soft_roce COMMAND on-soft-roce ${CMAKE_BINARY_DIR} BARE ADMIN TIMEOUT 300)
av_needs_rxe_guest(sum_on_soft_roce)
