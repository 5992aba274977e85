av_add_program(floor SOURCES floor.c)

function(add_baseline name copies)
  add_library(${name} MODULE baseline.c)
  target_compile_definitions(${name} PRIVATE BASELINE_COPIES=${copies})
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(benchmarks ${name})
endfunction()

add_baseline(baseline_nothing 0)
add_baseline(baseline_copy 1)
