set(simulated clock_gettime av_timer_arm av_activity_add av_watch_posting av_watch_moment)
list(TRANSFORM simulated PREPEND -Wl,--wrap=)
av_add_unit_test(timing_simulated SOURCES local_test.c scheduler.c
  LIBRARIES test_support ${simulated} LABELS sanitize)
av_add_program_test(timing_activity SOURCES activity_test.c LIBRARIES test_support anyverbs_static
  BARE LABELS sanitize)
