# The link looks for it beside libanyverbs.so.
add_executable(anyverbs-keeper main.c group.c routing.c
  ${PROJECT_SOURCE_DIR}/src/link/roce/udp/udp.c ${PROJECT_SOURCE_DIR}/src/wire/packet.c)
set_target_properties(anyverbs-keeper PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
add_dependencies(anyverbs anyverbs-keeper)
install(TARGETS anyverbs-keeper RUNTIME DESTINATION lib/anyverbs)
