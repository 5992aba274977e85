file(GLOB sources CONFIGURE_DEPENDS *.c)
av_add_api_library(av_kverbs SONAME libanyverbs-kverbs.so.0 LINK_NAME libanyverbs-kverbs.so
  SOURCES ${sources} LIBRARIES av_ibverbs VERSION_SCRIPT libkverbs.map)
target_include_directories(av_kverbs PUBLIC ${PROJECT_SOURCE_DIR}/include/kverbs)
# It may own a thread.
target_link_options(av_kverbs PRIVATE LINKER:-z,nodelete)
av_add_pkg_config(anyverbs-kverbs DESCRIPTION "Kernel-style verbs in user space"
  LIBS "-lanyverbs-kverbs" INCLUDE kverbs)
