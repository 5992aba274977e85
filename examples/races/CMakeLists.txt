add_library(race_pair OBJECT pair.c)
foreach(race read_then_write forward read_then_release flag_on_other_qp relaxed_flag reused_source
    result_used_early cpu_and_adapter_atomics)
  av_add_example(${race} SOURCES ${race}.c $<TARGET_OBJECTS:race_pair> LIBRARIES ibverbs)
endforeach()
