# A program that links this has its syscall() in place of libc's.
add_library(memory_support STATIC probe.c)
target_link_libraries(memory_support PUBLIC test_support seccomp)
target_link_options(memory_support INTERFACE LINKER:--export-dynamic-symbol=syscall
  LINKER:--export-dynamic-symbol=__lsan_is_turned_off)

av_add_program(memory_test
  SOURCES rig.c sandbox.c writer.c adoption_test.c calls_test.c children_test.c fork_test.c
    mappings_test.c methods_test.c objects_test.c pins_test.c revocation_test.c shuffle_test.c
    streams_test.c
  LIBRARIES memory_support ibverbs uring cmocka)
av_add_test(memory_test COMMAND memory_test !hugetlbfs* RUN --memory mapped LABELS sanitize
  TIMEOUT 400)
# The kernel does not count root's pins, and lets it follow more of /proc.
av_add_test(memory_as_root COMMAND memory_test !hugetlbfs* ADMIN RUN --memory mapped TIMEOUT 400)
av_add_test(memory_in_guest COMMAND in-guest $<TARGET_FILE:memory_test> BARE ADMIN TIMEOUT 300)
av_needs_rxe_guest(memory_in_guest)

av_add_unit_test(memory_copy SOURCES copy_test.c LIBRARIES test_support LABELS sanitize)
av_add_unit_test(memory_speculative SOURCES speculative_test.c LIBRARIES test_support LABELS sanitize)
