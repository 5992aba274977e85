if(NOT TARGET anyverbs-proxy)
  return()
endif()

av_add_program(proxy_test SOURCES common.c defect_test.c hostile_test.c plain_peer.c plain_test.c
  traffic_test.c ../roce/hosts.c LIBRARIES test_support av_proxy_client av_scif rdmacm ibverbs)
av_add_test(proxy COMMAND proxy_test "!gibibyte__*" LABELS sanitize DEPENDS anyverbs-proxy
  TIMEOUT 300)
av_add_test(proxy_gibibyte COMMAND proxy_test "gibibyte__*" ADMIN TIMEOUT 300)
