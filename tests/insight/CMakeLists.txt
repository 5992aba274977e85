foreach(name mistakes keys requests calls fault)
  av_add_program_test(insight_${name} SOURCES ${name}_test.c explained.c
    LIBRARIES test_support ibverbs anyverbs LABELS sanitize)
endforeach()
av_add_program_test(insight_check SOURCES check_test.c explained.c LIBRARIES test_support ibverbs
  ENVIRONMENT ANYVERBS_CHECK=1 LABELS sanitize)
av_add_unit_test(insight_tables SOURCES tables_test.c LIBRARIES test_support LABELS sanitize)
