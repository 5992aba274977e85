av_add_api_library(av_efa SONAME libefa.so.1 SOURCES efa.c VERSION_SCRIPT libefa.map)
