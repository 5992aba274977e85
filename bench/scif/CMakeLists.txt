av_add_program(scif_bench SOURCES transfers.c common.c LIBRARIES av_scif)
av_add_program(proxy_bench SOURCES proxy.c common.c LIBRARIES av_proxy_client)
