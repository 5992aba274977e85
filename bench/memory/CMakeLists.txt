av_add_program(per_transfer SOURCES per_transfer.c ../scale/measure.c LIBRARIES test_support ibverbs)
av_add_program(memory_shapes SOURCES shapes.c ../scale/measure.c
  LIBRARIES memory_support test_support ibverbs uring)
av_add_program(memory_pauses SOURCES pauses.c ../scale/measure.c LIBRARIES test_support ibverbs)
