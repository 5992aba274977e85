av_add_program(limits_test SOURCES limits_test.c LIBRARIES test_support ibverbs)
av_add_test(limits COMMAND limits_test "!fabric__*" TIMEOUT 600)
av_add_test(limits_of_fabric COMMAND limits_test "fabric__*" LONG SERIAL TIMEOUT 600)
av_add_test(leftovers COMMAND leftovers BARE ADMIN)
