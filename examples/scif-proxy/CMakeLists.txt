if(TARGET anyverbs-proxy)
  av_add_example(scif-proxy SOURCES copy.c LIBRARIES av_proxy_client)
  av_add_test(example_scif_proxy COMMAND run-example BARE DEPENDS scif-proxy)
endif()
