file(GLOB sources CONFIGURE_DEPENDS *.c)
av_add_api_library(av_scif SONAME libscif.so.0 LINK_NAME libscif.so SOURCES ${sources}
  VERSION_SCRIPT libscif.map)
# The engine thread calls into it.
target_link_options(av_scif PRIVATE LINKER:-z,nodelete)
av_add_pkg_config(anyverbs-scif DESCRIPTION "SCIF without a Xeon Phi" LIBS "-lscif")
