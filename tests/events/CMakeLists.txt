av_add_program(store_test SOURCES store_test.c LIBRARIES test_support ibverbs)
av_add_test(event_store COMMAND store_test NETNS LABELS sanitize)
av_add_test(event_store_mlx5 COMMAND store_test store__over_rdma RUN --as mlx5)
av_add_test(event_store_copy COMMAND store_test store__over_rdma RUN --memory copy)
av_add_test(event_store_roce COMMAND store_test store__over_rdma RUN --link roce)

av_add_program(wakeups_test SOURCES wakeups_test.c LIBRARIES test_support ibverbs)
av_add_test(event_wakeups COMMAND wakeups_test LABELS sanitize)
av_add_test(event_wakeups_mlx5 COMMAND wakeups_test RUN --as mlx5)
