set(common --wait "anyverbs wait" --jobs 4)

av_add_test(clients COMMAND run ${common} --wrap "anyverbs run --" BARE NETNS TIMEOUT 600)
foreach(way mapped attach copy)
  av_add_test(clients_${way} COMMAND run verbs ${common} --wrap "anyverbs run --memory ${way} --"
    BARE NETNS TIMEOUT 600)
endforeach()

av_add_test(clients_conda COMMAND conda ${common} --wrap "anyverbs run --" BARE NETNS TIMEOUT 600
  LABELS optional)
set_tests_properties(clients_conda PROPERTIES SKIP_RETURN_CODE 77)
