# The peer for the cost of the default diagnostics. Preloaded first, it takes the real one's place.
set(data_path "/src/(device/[a-z_]+|link/local/.*)\\.c")
set(bare_sources ${core_sources})
list(FILTER bare_sources INCLUDE REGEX ${data_path})
set_source_files_properties(${bare_sources} PROPERTIES
  COMPILE_OPTIONS "-include;${CMAKE_CURRENT_SOURCE_DIR}/bare.h")
add_library(bare_device MODULE EXCLUDE_FROM_ALL ${bare_sources} ${preload_sources}
  "$<FILTER:$<TARGET_OBJECTS:anyverbs_objects>,EXCLUDE,${data_path}>")
target_link_libraries(bare_device PRIVATE ${core_libraries})
target_link_options(bare_device PRIVATE LINKER:-Bsymbolic)
av_use_version_script(bare_device ${PROJECT_SOURCE_DIR}/cmake/libanyverbs.map)
set_target_properties(bare_device PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(benchmarks bare_device)
