foreach(name mistakes keys requests calls fault)
  av_add_program_test(diag_${name} SOURCES ${name}_test.c explained.c
    LIBRARIES test_support ibverbs anyverbs LABELS sanitize)
endforeach()
av_add_program_test(diag_extensions SOURCES extensions_test.c explained.c
  LIBRARIES test_support av_mlx5 av_ibverbs LABELS sanitize)
# Its findings are meant, so they must not reach the launcher.
av_add_program(diag_check SOURCES check_test.c check_order_test.c check_lifetime_test.c explained.c
  ../verbs/wire.c ../roce/hosts.c LIBRARIES test_support ibverbs rdmacm anyverbs)
av_add_test(diag_check COMMAND env -u ANYVERBS_FINDINGS $<TARGET_FILE:diag_check>
  RUN --check DEPENDS diag_check LABELS sanitize)
av_add_test(diag_check_on_wire ADMIN ENVIRONMENT TEST_ON_WIRE=1 RUN --check DEPENDS diag_check
  COMMAND env -u ANYVERBS_FINDINGS $<TARGET_FILE:diag_check> --pairs "peer_reads_*/mapped"
  "write_after_read*" "result_forwarded*" "results_overlap*" "!*/roce")
add_library(diag_middleware SHARED middleware.c)
target_link_libraries(diag_middleware PRIVATE ibverbs)
av_add_program_test(diag_misleading SOURCES misleading_test.c explained.c
  LIBRARIES test_support diag_middleware ibverbs rdmacm LABELS sanitize)
av_add_unit_test(diag_tables SOURCES tables_test.c demangle_test.c LIBRARIES test_support LABELS sanitize)

foreach(level O0 O2)
  av_add_program(diag_sample_${level} SOURCES sample.c LIBRARIES ibverbs)
  # Counting lines would move the call sites that the test expects.
  get_target_property(options diag_sample_${level} COMPILE_OPTIONS)
  list(REMOVE_ITEM options --coverage)
  set_property(TARGET diag_sample_${level} PROPERTY COMPILE_OPTIONS ${options} -${level} -g)
endforeach()
if(NOT ANYVERBS_INSTRUMENT AND NOT CMAKE_CROSSCOMPILING)
  av_add_program(diag_sample_asan SOURCES sample.c LIBRARIES ibverbs)
  target_compile_options(diag_sample_asan PRIVATE -fsanitize=address)
  target_link_options(diag_sample_asan PRIVATE -fsanitize=address)
  av_add_test(diag_beside_asan COMMAND diag_sample_asan scribble RUN --check)
  set_tests_properties(diag_beside_asan PROPERTIES PASS_REGULAR_EXPRESSION "made 1 finding"
    FAIL_REGULAR_EXPRESSION Sanitizer)
endif()
av_add_test(diag_commands COMMAND /usr/bin/python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_commands.py
  BARE NETNS DEPENDS diag_sample_O0 diag_sample_O2)
foreach(name trace suppress)
  av_add_test(diag_${name} COMMAND /usr/bin/python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py
    BARE NETNS DEPENDS diag_sample_O0 diag_sample_O2)
endforeach()
