# Compiler and linker flags, for every target.

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -fno-semantic-interposition)
# Clang objects to leaving out fields even where GCC knows that zero is meant.
add_compile_options($<$<C_COMPILER_ID:Clang>:-Wno-missing-field-initializers>)
include_directories(src include)
if(ANYVERBS_WERROR)
  add_compile_options(-Werror)
endif()
add_link_options(LINKER:--as-needed)
# Clang leaves a sanitizer's symbols for the program to supply.
if(NOT ANYVERBS_INSTRUMENT OR CMAKE_C_COMPILER_ID STREQUAL "GNU")
  add_link_options(LINKER:--no-undefined)
endif()

include(${CMAKE_CURRENT_LIST_DIR}/FabricVersion.cmake)
av_fabric_version(${PROJECT_SOURCE_DIR}/src fabric_version)
set_property(SOURCE src/ipc/roster.c PROPERTY COMPILE_DEFINITIONS AV_FABRIC_VERSION=${fabric_version})

# With relative paths, every checkout and the package build share their objects. Counts of coverage
# go to absolute paths.
find_program(CCACHE ccache)
if(CCACHE AND NOT DEFINED CMAKE_C_COMPILER_LAUNCHER AND NOT ANYVERBS_INSTRUMENT STREQUAL "coverage")
  set(CMAKE_C_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_DEPEND=1 ${CCACHE})
  add_compile_options(-fdebug-prefix-map=${CMAKE_BINARY_DIR}=build)
endif()

# AV_SANITIZER_RUNTIME is what the launcher must preload for the sake of uninstrumented programs.
set(AV_SANITIZER_RUNTIME "")
if(ANYVERBS_INSTRUMENT STREQUAL "address")
  set(instrument -fsanitize=address,undefined -fno-sanitize-recover=all)
  set(runtime libasan.so)
elseif(ANYVERBS_INSTRUMENT STREQUAL "thread")
  # Fences order memory between processes, which TSan cannot see in any case.
  set(instrument -fsanitize=thread $<$<C_COMPILER_ID:GNU>:-Wno-tsan>)
  set(runtime libtsan.so)
elseif(ANYVERBS_INSTRUMENT STREQUAL "fuzz")
  set(instrument -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
elseif(ANYVERBS_INSTRUMENT STREQUAL "coverage")
  set(instrument --coverage -fprofile-update=atomic)
elseif(ANYVERBS_INSTRUMENT)
  message(FATAL_ERROR "ANYVERBS_INSTRUMENT must be address, thread, fuzz or coverage")
endif()

if(ANYVERBS_INSTRUMENT)
  set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O1 -g1 -fno-omit-frame-pointer")
  add_compile_options(${instrument})
  add_link_options(${instrument})
endif()
if(runtime AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=${runtime}
    OUTPUT_VARIABLE AV_SANITIZER_RUNTIME OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
