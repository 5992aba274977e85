av_add_example(sum-server SOURCES server.c LIBRARIES rdmacm ibverbs)
av_add_example(sum-client SOURCES client.c LIBRARIES rdmacm ibverbs)
