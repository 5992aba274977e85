av_add_example(failover SOURCES failover.c LIBRARIES ibverbs rdmacm)
av_add_test(example_failover COMMAND run-example BARE DEPENDS failover)
