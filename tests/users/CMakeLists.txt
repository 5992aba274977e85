av_add_program_test(users_fabrics SOURCES fabrics_test.c ../diag/explained.c
  LIBRARIES test_support ibverbs LABELS sanitize)

if(ANYVERBS_INSTRUMENT OR CMAKE_CROSSCOMPILING)
  return()
endif()
av_add_program(users_daemon SOURCES daemon.c LIBRARIES test_support ibverbs)
av_add_test(users COMMAND /usr/bin/python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_users.py
  BARE ADMIN DEPENDS users_daemon)
set_tests_properties(users PROPERTIES SKIP_RETURN_CODE 77)
