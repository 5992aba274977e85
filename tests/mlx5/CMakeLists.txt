add_library(mlx5_by_hand STATIC hand.c mailbox.c)
target_include_directories(mlx5_by_hand PUBLIC ${PROJECT_SOURCE_DIR}/tests)
set(libraries mlx5_by_hand av_mlx5 av_ibverbs)

av_add_program_test(mlx5_test SOURCES report_test.c rings_test.c mistakes_test.c devx_test.c
  dc_test.c
  LIBRARIES test_support av_devx ${libraries} RUN --as mlx5 LABELS sanitize)
av_add_unit_test(mlx5_dump_test SOURCES dump_test.c LIBRARIES test_support LABELS sanitize)

# No launcher preloads these, so they put the core ahead of libc themselves.
list(APPEND libraries -Wl,--no-as-needed anyverbs)
av_add_fuzzer(wqe_fuzzer SOURCES wqe_fuzzer.c LIBRARIES ${libraries})
av_add_fuzzer(mailbox_fuzzer SOURCES mailbox_fuzzer.c LIBRARIES ${libraries})
av_add_fuzzer(dump_fuzzer SOURCES dump_fuzzer.c)

av_add_test(devx_from_cxx COMMAND from-cxx BARE)
av_add_test(doorbell_example COMMAND doorbell RUN --as mlx5)
av_add_test(doorbell_example_roce COMMAND doorbell RUN --as mlx5 --link roce)

av_add_test(mlx5_ucx COMMAND ucx debian BARE NETNS TIMEOUT 600)
av_add_test(mlx5_ucx_net BARE TIMEOUT 600
  COMMAND ${PROJECT_SOURCE_DIR}/tests/roce/two-hosts ${CMAKE_CURRENT_SOURCE_DIR}/ucx net)
av_add_test(mlx5_ucx_conda COMMAND ucx conda BARE NETNS TIMEOUT 600 LABELS optional)
set_tests_properties(mlx5_ucx_conda PROPERTIES SKIP_RETURN_CODE 77)
av_add_test(mlx5_clients BARE NETNS LONG TIMEOUT 600
  COMMAND ${PROJECT_SOURCE_DIR}/tests/clients/run --skip racy --jobs 4 --wait "anyverbs wait"
  --wrap "anyverbs run --as mlx5 --")
av_add_test(doorbell_example_unlaunched COMMAND env ANYVERBS_AS=mlx5 $<TARGET_FILE:doorbell> BARE)
