av_add_unit_test(fabric_engine SOURCES engine_test.c event_queue_test.c
  LIBRARIES test_support LABELS sanitize)
av_add_unit_test(fabric_peers SOURCES peer_test.c post.c LIBRARIES test_support LABELS sanitize)
av_add_unit_test(fabric_members SOURCES roster_test.c arena_test.c surroundings_test.c post.c
  LIBRARIES test_support)
