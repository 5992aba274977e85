# Declaring tests, examples and fuzzers. A program lands in the build directory that mirrors its
# source directory. Every test goes through tools/isolate.

# Parts of the tree: the programs of the tests with one label, the fuzzers, and all under bench/.
add_custom_target(sanitize_programs)
add_custom_target(unit_programs)
add_custom_target(fuzzers)
add_custom_target(benchmarks)

# av_add_program(TARGET SOURCES file... [LIBRARIES library...])
# A helper of a test, or a benchmark. It may include "support/..." from tests/.
function(av_add_program target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${target} ${arg_SOURCES})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${target} PRIVATE ${arg_LIBRARIES} Threads::Threads)
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH parent)
  if(parent STREQUAL "${PROJECT_SOURCE_DIR}/bench")
    add_dependencies(benchmarks ${target})
  endif()
endfunction()

# av_add_example(TARGET SOURCES file... [LIBRARIES library...])
# The same, as build/examples/bin/TARGET.
function(av_add_example target)
  av_add_program(${target} ${ARGN})
  set_target_properties(${target} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/examples/bin)
endfunction()

# av_add_test(NAME COMMAND target-or-path argument... [RUN option...] [BARE] [NETNS] [ADMIN]
#             [SERIAL] [LONG] [LABELS label...] [TIMEOUT seconds] [DEPENDS target...] [ENVIRONMENT A=b...])
# Runs the command under `anyverbs run OPTION...`, or by itself if BARE. NETNS and ADMIN are the
# options of tools/isolate. SERIAL gives it the whole machine. LONG leaves it out unless ctest is
# given `-C long`. `anyverbs` is on its PATH, and AV_SOURCE_DIR and AV_BUILD_DIR are set.
function(av_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "BARE;NETNS;ADMIN;SERIAL;LONG" "TIMEOUT"
    "COMMAND;RUN;LABELS;DEPENDS;ENVIRONMENT")
  list(POP_FRONT arg_COMMAND program)
  if(TARGET ${program})
    list(APPEND arg_DEPENDS ${program})
    set(program $<TARGET_FILE:${program}>)
  elseif(NOT IS_ABSOLUTE ${program} AND EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${program})
    set(program ${CMAKE_CURRENT_SOURCE_DIR}/${program})
  endif()
  set(prefix ${PROJECT_SOURCE_DIR}/tools/isolate --path ${CMAKE_BINARY_DIR}/bin)
  if(arg_ADMIN)
    list(APPEND prefix --admin)
  elseif(arg_NETNS)
    list(APPEND prefix --netns)
  endif()
  if(NOT arg_BARE)
    list(APPEND prefix $<TARGET_FILE:anyverbs_cli> run ${arg_RUN} --)
  endif()
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 120)
  endif()
  list(APPEND arg_ENVIRONMENT AV_SOURCE_DIR=${PROJECT_SOURCE_DIR} AV_BUILD_DIR=${CMAKE_BINARY_DIR})
  if(arg_LONG)
    set(only CONFIGURATIONS long)
  endif()

  add_test(NAME ${name} ${only}
    COMMAND ${prefix} ${CMAKE_CROSSCOMPILING_EMULATOR} ${program} ${arg_COMMAND})
  # COST starts the tests that may take longest first.
  set_tests_properties(${name} PROPERTIES LABELS "${arg_LABELS}" TIMEOUT ${arg_TIMEOUT}
    COST ${arg_TIMEOUT} RUN_SERIAL ${arg_SERIAL} ENVIRONMENT "${arg_ENVIRONMENT}")
  foreach(label sanitize unit)
    if(label IN_LIST arg_LABELS AND arg_DEPENDS)
      add_dependencies(${label}_programs ${arg_DEPENDS})
    endif()
  endforeach()
endfunction()

# av_add_program_test(TARGET SOURCES file... [LIBRARIES library...] [options of av_add_test])
# A cmocka program that uses the public APIs, under `anyverbs run`.
function(av_add_program_test target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "BARE;NETNS;ADMIN;SERIAL" "TIMEOUT"
    "SOURCES;LIBRARIES;RUN;LABELS;DEPENDS;ENVIRONMENT")
  av_add_program(${target} SOURCES ${arg_SOURCES} LIBRARIES ${arg_LIBRARIES} cmocka)
  foreach(flag BARE NETNS ADMIN SERIAL)
    if(arg_${flag})
      list(APPEND flags ${flag})
    endif()
  endforeach()
  av_add_test(${target} COMMAND ${target} ${flags} RUN ${arg_RUN} LABELS ${arg_LABELS}
    TIMEOUT ${arg_TIMEOUT} DEPENDS ${arg_DEPENDS} ENVIRONMENT ${arg_ENVIRONMENT})
endfunction()

# av_add_unit_test(TARGET SOURCES file... [LIBRARIES library...] [options of av_add_test])
# A cmocka program that calls the core directly, linked statically.
function(av_add_unit_test target)
  av_add_program_test(${target} ${ARGN} BARE LIBRARIES anyverbs_static LABELS unit)
endfunction()

# av_add_fuzzer(TARGET SOURCES file... [LIBRARIES library...] [CORPUS directory])
# A libFuzzer target on the static core, for `./dev fuzz`. Other builds only compile it.
function(av_add_fuzzer target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "CORPUS" "SOURCES;LIBRARIES")
  if(NOT ANYVERBS_INSTRUMENT STREQUAL "fuzz")
    add_library(${target} OBJECT ${arg_SOURCES})
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
    return()
  endif()
  av_add_program(${target} SOURCES ${arg_SOURCES} LIBRARIES ${arg_LIBRARIES} anyverbs_static)
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/fuzzers)
  add_dependencies(fuzzers ${target})
  if(arg_CORPUS)
    cmake_path(ABSOLUTE_PATH arg_CORPUS)
    file(COPY ${arg_CORPUS}/ DESTINATION ${CMAKE_BINARY_DIR}/corpus/${target})
  endif()
endfunction()

# av_needs_rxe_guest(TEST)
# A test has no network and a new HOME, so the guest's kernel is fetched beforehand, into the build
# directory. The test must be ADMIN.
function(av_needs_rxe_guest test)
  set(cache XDG_CACHE_HOME=${CMAKE_BINARY_DIR}/cache)
  get_property(declared GLOBAL PROPERTY av_rxe_guest_declared)
  if(NOT declared)
    set_property(GLOBAL PROPERTY av_rxe_guest_declared TRUE)
    add_test(NAME rxe_guest_image COMMAND ${PROJECT_SOURCE_DIR}/tests/support/rxe-guest prepare)
    set_tests_properties(rxe_guest_image PROPERTIES FIXTURES_SETUP rxe_guest ENVIRONMENT ${cache})
  endif()
  set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT ${cache})
  set_property(TEST ${test} APPEND PROPERTY FIXTURES_REQUIRED rxe_guest)
endfunction()
