av_add_program(limits_test SOURCES limits_test.c LIBRARIES test_support ibverbs)

# These take gigabytes, or thousands of processes.
set(large count__qps count__regions count__protection_domains fabric__processes)
list(TRANSFORM large PREPEND "!" OUTPUT_VARIABLE not_large)
av_add_test(limits COMMAND limits_test ${not_large} TIMEOUT 300)
av_add_test(limits_large COMMAND limits_test ${large} LONG SERIAL TIMEOUT 600)
av_add_test(leftovers COMMAND leftovers BARE ADMIN)
