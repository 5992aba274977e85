av_add_api_library(anyverbs_heap SONAME libanyverbs-heap.so SOURCES heap.c LIBRARIES ${CMAKE_DL_LIBS})
