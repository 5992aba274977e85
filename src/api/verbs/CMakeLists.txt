include(PrivateSymbols.cmake)
configure_file(libibverbs.map.in libibverbs.map)
configure_file(private_versions.c.in private_versions.c)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/private_versions.c
  PROPERTIES COMPILE_OPTIONS -fno-lto)

file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/unversioned.c$")
av_add_api_library(av_ibverbs SONAME libibverbs.so.1
  SOURCES ${sources} ${CMAKE_CURRENT_BINARY_DIR}/private_versions.c
  VERSION_SCRIPT ${CMAKE_CURRENT_BINARY_DIR}/libibverbs.map)
av_add_api_library(av_ibverbs_unversioned SONAME libibverbs.so SOURCES unversioned.c
  LIBRARIES av_ibverbs)
