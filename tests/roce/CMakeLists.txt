av_add_unit_test(roce_packets SOURCES packet_test.c LIBRARIES test_support LABELS sanitize)

av_add_program(roce_model SOURCES model.c simulation_test.c transport_test.c
  LIBRARIES test_support anyverbs_static)
av_add_test(roce_transport COMMAND roce_model "!*million*" BARE LABELS unit sanitize)
av_add_test(roce_simulation COMMAND roce_model "*million*" BARE)

av_add_fuzzer(packet_fuzzer SOURCES packet_fuzzer.c model.c)

av_add_program(roce_between_hosts SOURCES hosts.c traffic_test.c silence_test.c sharing_test.c
  interface_test.c ../diag/explained.c LIBRARIES test_support ibverbs anyverbs seccomp)
av_add_test(roce_hosts COMMAND roce_between_hosts "!loss__*" ADMIN LABELS sanitize)
av_add_program(roce_process_ends SOURCES hosts.c parting_test.c sandbox_test.c ../cm/common.c
  LIBRARIES test_support rdmacm ibverbs seccomp)
av_add_test(roce_parting COMMAND roce_process_ends ADMIN LABELS sanitize)
av_add_program(roce_incast_test SOURCES hosts.c incast.c incast_test.c LIBRARIES test_support ibverbs)
av_add_test(roce_incast COMMAND roce_incast_test ADMIN SERIAL)
av_add_test(roce_loss COMMAND roce_between_hosts "loss__*" ADMIN)

set(clients two-hosts ${CMAKE_CURRENT_SOURCE_DIR}/clients)
av_add_test(roce_clients COMMAND ${clients} --skip racy --skip "mpi-*" BARE TIMEOUT 600)
av_add_test(roce_clients_racy COMMAND ${clients} racy --jobs 1 --timeout 15
  BARE SERIAL TIMEOUT 600)
av_add_test(roce_programs BARE TIMEOUT 300
  COMMAND two-hosts /usr/bin/python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_programs.py)

av_add_test(roce_soft_roce COMMAND /usr/bin/python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_soft_roce.py
  BARE ADMIN SERIAL TIMEOUT 600)
av_needs_rxe_guest(roce_soft_roce)
