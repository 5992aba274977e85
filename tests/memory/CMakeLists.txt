av_add_program_test(memory_test
  SOURCES kernel.c rig.c writer.c adoption_test.c fork_test.c mappings_test.c revocation_test.c
    shuffle_test.c ways_test.c
  LIBRARIES test_support ibverbs seccomp RUN --memory mapped LABELS sanitize)
set_target_properties(memory_test PROPERTIES ENABLE_EXPORTS ON)
