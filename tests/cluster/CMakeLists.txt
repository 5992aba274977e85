# A sanitizer's thread would keep a process from entering namespaces.
if(ANYVERBS_INSTRUMENT MATCHES "address|thread" OR CMAKE_CROSSCOMPILING)
  return()
endif()

set(python /usr/bin/python3 ${CMAKE_CURRENT_SOURCE_DIR})
av_add_test(cluster COMMAND ${python}/test_cluster.py BARE NETNS TIMEOUT 300)
av_add_test(cluster_mpich COMMAND ${python}/test_mpi.py Mpich BARE TIMEOUT 300)
av_add_test(cluster_open_mpi_5 COMMAND ${python}/test_mpi.py OpenMpi5 BARE TIMEOUT 300)
set_tests_properties(cluster_open_mpi_5 PROPERTIES SKIP_RETURN_CODE 77)

av_add_program(failures_test SOURCES failures_test.c hosts.c ../topology/outages.c ../cm/common.c
  LIBRARIES test_support ibverbs rdmacm cmocka)
set(in_cluster anyverbs_cli cluster --devices 2)
av_add_test(cluster_failures COMMAND ${in_cluster} $<TARGET_FILE:failures_test> BARE ADMIN)
av_add_test(cluster_failures_roce COMMAND ${in_cluster} --link roce $<TARGET_FILE:failures_test>
  BARE ADMIN)
av_add_test(cluster_failures_wire COMMAND ${in_cluster} --wire $<TARGET_FILE:failures_test>
  BARE ADMIN)
av_add_test(net_interfaces COMMAND ${PROJECT_SOURCE_DIR}/tests/roce/two-hosts --eth1
  ${CMAKE_CURRENT_SOURCE_DIR}/interfaces BARE)
