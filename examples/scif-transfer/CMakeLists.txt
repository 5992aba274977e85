av_add_example(scif-transfer SOURCES transfer.c LIBRARIES av_scif)
av_add_test(example_scif_transfer COMMAND run-example BARE DEPENDS scif-transfer)
