av_add_unit_test(roce_packets SOURCES packet_test.c LIBRARIES test_support LABELS sanitize)

av_add_program(roce_model SOURCES model.c simulation_test.c transport_test.c
  LIBRARIES test_support anyverbs_static)
av_add_test(roce_transport COMMAND roce_model "!*million*" BARE LABELS unit sanitize)
av_add_test(roce_simulation COMMAND roce_model "*million*" BARE)

av_add_fuzzer(packet_fuzzer SOURCES packet_fuzzer.c model.c)
