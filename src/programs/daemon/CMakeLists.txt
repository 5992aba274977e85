# The link looks for it beside libanyverbs.so.
add_executable(anyverbs-keeper main.c admission.c group.c holds.c parting.c routing.c)
target_link_libraries(anyverbs-keeper PRIVATE anyverbs_static)
set_target_properties(anyverbs-keeper PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
add_dependencies(anyverbs anyverbs-keeper)
install(TARGETS anyverbs-keeper RUNTIME DESTINATION lib/anyverbs)
