av_add_api_library(av_proxy_client SONAME libanyverbs-proxy.so.0 LINK_NAME libanyverbs-proxy.so
  SOURCES client/client.c queue.c LIBRARIES av_scif VERSION_SCRIPT client/libproxy.map)
av_add_pkg_config(anyverbs-proxy DESCRIPTION "The client of `anyverbs proxy`"
  LIBS "-lanyverbs-proxy")

find_library(RDMACM_LIBRARY rdmacm)
if(NOT RDMACM_LIBRARY)
  message(STATUS "No `anyverbs proxy`: it needs librdmacm")
  return()
endif()

# An ordinary program on the public APIs, which `anyverbs proxy` starts.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(anyverbs-proxy ${sources})
target_link_libraries(anyverbs-proxy PRIVATE av_scif ${RDMACM_LIBRARY} av_ibverbs Threads::Threads)
set_target_properties(anyverbs-proxy PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}
  INSTALL_RPATH "$ORIGIN" BUILD_WITH_INSTALL_RPATH ON)
add_dependencies(product anyverbs-proxy)
install(TARGETS anyverbs-proxy RUNTIME DESTINATION lib/anyverbs)
