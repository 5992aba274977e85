av_add_test(cli COMMAND /usr/bin/python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_command.py BARE NETNS)
av_add_test(bench_runner COMMAND /usr/bin/python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_bench_runner.py
  BARE ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/bench)
av_add_unit_test(say_test SOURCES say_test.c LABELS sanitize)
av_add_test(layers COMMAND /usr/bin/python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_layers.py BARE)
av_add_test(late_package COMMAND late-package BARE)
av_add_program(traffic SOURCES traffic.c LIBRARIES test_support ibverbs)
set(summary /usr/bin/python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_summary.py)
av_add_test(summary COMMAND ${summary} Summary RequireTraffic BARE NETNS DEPENDS traffic)
av_add_test(summary_wire COMMAND ${summary} Wire BARE ADMIN DEPENDS traffic)
av_add_test(fabric_version COMMAND /usr/bin/python3
  ${CMAKE_CURRENT_SOURCE_DIR}/test_fabric_version.py BARE)
