av_add_program_test(users_fabrics SOURCES fabrics_test.c ../diag/explained.c
  LIBRARIES test_support ibverbs LABELS sanitize)

if(ANYVERBS_INSTRUMENT OR CMAKE_CROSSCOMPILING)
  return()
endif()
av_add_program(users_daemon SOURCES daemon.c LIBRARIES test_support ibverbs)
av_add_test(users COMMAND /usr/bin/python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_users.py
  BARE ADMIN DEPENDS users_daemon)
set_tests_properties(users PROPERTIES SKIP_RETURN_CODE 77)

set(ceph /usr/bin/python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_ceph.py)
av_add_test(ceph COMMAND ${ceph} BARE ADMIN SERIAL LONG TIMEOUT 600)
av_add_test(ceph_rdma_cm COMMAND ${ceph} --rdma-cm BARE ADMIN SERIAL LONG TIMEOUT 600)
set_tests_properties(ceph ceph_rdma_cm PROPERTIES SKIP_RETURN_CODE 77)
