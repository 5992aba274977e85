av_add_program_test(kverbs SOURCES kverbs_test.c
  LIBRARIES test_support av_kverbs ibverbs LABELS sanitize)
