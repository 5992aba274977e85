av_add_program_test(admin_test SOURCES umad_test.c netlink_test.c LIBRARIES test_support ibverbs
  LABELS sanitize)
set(tools /usr/bin/python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_tools.py)
av_add_test(admin_tools COMMAND ${tools} OneHost BARE NETNS)
av_add_test(admin_tools_cluster COMMAND ${tools} Cluster BARE NETNS)
