set(common --wait "anyverbs wait" --forbid "anyverbs: error" --jobs 4)

av_add_test(clients COMMAND run --skip racy ${common} --wrap "anyverbs run --"
  BARE NETNS TIMEOUT 600)
av_add_test(clients_racy COMMAND run racy ${common} --jobs 1 --timeout 15 --wrap "anyverbs run --"
  BARE NETNS SERIAL TIMEOUT 600)
av_add_test(clients_checked COMMAND run --skip racy ${common}
  --wrap "anyverbs run --check --suppress '${CMAKE_CURRENT_SOURCE_DIR}/findings.supp' --"
  BARE NETNS LONG TIMEOUT 600)
foreach(way mapped attach copy)
  av_add_test(clients_${way} COMMAND run verbs ${common} --wrap "anyverbs run --memory ${way} --"
    BARE NETNS TIMEOUT 600)
endforeach()

av_add_test(clients_conda COMMAND conda ${common} --jobs 1 --wrap "anyverbs run --"
  BARE NETNS SERIAL TIMEOUT 600 LABELS optional)
set_tests_properties(clients_conda PROPERTIES SKIP_RETURN_CODE 77)
