av_add_program(per_transfer SOURCES per_transfer.c ../scale/measure.c LIBRARIES test_support ibverbs)
