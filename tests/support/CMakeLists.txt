# A program that uses endpoint.h also links ibverbs.
add_library(test_support STATIC data.c endpoint.c model.c output.c process.c runner.c talk.c work.c)
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(test_support PUBLIC cmocka ${CMAKE_DL_LIBS})

av_add_program(harness_test SOURCES harness_test.c LIBRARIES test_support)
av_add_test(harness COMMAND harness_test "!must_fail__*" BARE LABELS sanitize)
av_add_test(harness_failures COMMAND harness_test "must_fail__*" BARE)
set_tests_properties(harness_failures PROPERTIES PASS_REGULAR_EXPRESSION " 3 FAILED TEST")
