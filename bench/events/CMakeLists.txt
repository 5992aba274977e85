add_dependencies(benchmarks store_test)
av_add_program(handoff SOURCES handoff.c ../scale/measure.c LIBRARIES test_support ibverbs)
