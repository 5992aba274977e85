av_add_program(scif_bench SOURCES transfers.c common.c LIBRARIES av_scif)
