av_add_program(litmus_test SOURCES litmus_test.c litmus.c seeds.c ../cm/common.c ../roce/hosts.c
  LIBRARIES test_support rdmacm av_mlx5 av_ibverbs)
av_add_test(litmus COMMAND litmus_test LABELS sanitize)
av_add_test(litmus_mlx5 COMMAND litmus_test RUN --as mlx5)
av_add_test(litmus_on_wire COMMAND litmus_test ADMIN ENVIRONMENT TEST_ON_WIRE=1 TEST_CHAOS_SEEDS=5)
av_add_test(litmus_long COMMAND litmus_test "*nothing_else*" RUN --as mlx5 LONG TIMEOUT 1800
  ENVIRONMENT TEST_CHAOS_SEEDS=1000)

av_add_program(random_orders_test SOURCES random_test.c rules.c seeds.c ../roce/hosts.c
  LIBRARIES test_support ibverbs)
av_add_test(random_orders COMMAND random_orders_test LABELS sanitize)
av_add_test(random_orders_copied COMMAND random_orders_test RUN --memory copy)
av_add_test(random_orders_on_wire COMMAND random_orders_test "by_default*" ADMIN
  ENVIRONMENT TEST_ON_WIRE=1 TEST_CHAOS_PROGRAMS=100)
av_add_test(random_orders_long COMMAND random_orders_test LONG TIMEOUT 1800
  ENVIRONMENT TEST_CHAOS_PROGRAMS=10000)

av_add_program_test(chaos_kinds SOURCES kinds_test.c ../cm/common.c ../verbs/common.c
  LIBRARIES test_support mlx5_by_hand rdmacm av_mlx5 av_ibverbs LABELS sanitize)
av_add_program_test(chaos_scif SOURCES scif_test.c LIBRARIES scif_test_support LABELS sanitize)
av_add_program(has_watchpoints SOURCES has_watchpoints.c)
av_add_test(explore COMMAND /usr/bin/python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_explore.py BARE
  TIMEOUT 300)

# No false alarm in other people's programs. docs/races.md describes perftest's two real races.
set(clients ${PROJECT_SOURCE_DIR}/tests/clients/run --wait "anyverbs wait" --forbid "anyverbs: error")
set(late_listeners "ib_*-cm")
foreach(seed RANGE 1 5)
  set(long BARE NETNS LONG SERIAL TIMEOUT 600)
  av_add_test(clients_chaos_${seed} COMMAND ${clients} --skip ib_send_lat-events
    --skip ${late_listeners} --wrap "anyverbs run --chaos ${seed} --" ${long})
  av_add_test(clients_chaos_perftest_${seed} COMMAND ${clients} ib_send_lat-events ${late_listeners}
    --wrap "anyverbs run --chaos ${seed},-late-completion,-resend,-deadlines --" ${long})
  av_add_test(mpi_alltoall_chaos_${seed} RUN --chaos ${seed} NETNS LONG TIMEOUT 600
    COMMAND ${PROJECT_SOURCE_DIR}/tests/mpi/run ${CMAKE_BINARY_DIR}/tests/mpi/alltoall)
endforeach()
