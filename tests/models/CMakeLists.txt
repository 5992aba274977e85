foreach(model completion_ring revocation tickets wakeup)
  av_add_test(model_${model} COMMAND check ${CMAKE_CURRENT_SOURCE_DIR}/${model}.pml BARE)
endforeach()
