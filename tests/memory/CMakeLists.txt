# A program that links this has its syscall() in place of libc's.
add_library(memory_support STATIC probe.c)
target_link_libraries(memory_support PUBLIC test_support seccomp)
target_link_options(memory_support INTERFACE LINKER:--export-dynamic-symbol=syscall)

av_add_program_test(memory_test
  SOURCES rig.c writer.c adoption_test.c fork_test.c mappings_test.c revocation_test.c
    shuffle_test.c methods_test.c
  LIBRARIES memory_support ibverbs RUN --memory mapped LABELS sanitize TIMEOUT 400)

av_add_unit_test(memory_copy SOURCES copy_test.c LIBRARIES test_support LABELS sanitize)
av_add_unit_test(memory_speculative SOURCES speculative_test.c LIBRARIES test_support LABELS sanitize)
