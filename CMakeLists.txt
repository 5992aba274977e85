cmake_minimum_required(VERSION 3.20)
project(anyverbs VERSION 0.1.0 LANGUAGES C
  DESCRIPTION "An RDMA adapter made of software")

option(ANYVERBS_TESTS "Build the tests, examples and benchmarks" ON)
option(ANYVERBS_WERROR "Treat compiler warnings as errors" ON)
set(ANYVERBS_INSTRUMENT "" CACHE STRING "address (with UBSan), thread, fuzz (clang) or coverage")

include(cmake/Flags.cmake)
include(cmake/Libraries.cmake)
include(cmake/Testing.cmake)

find_package(Threads REQUIRED)
find_library(ISAL_LIBRARY isal REQUIRED)
find_path(VERBS_INCLUDE_DIR infiniband/verbs.h REQUIRED)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS
  src/os/*.c src/wire/*.c src/cause/*.c src/ipc/*.c src/topology/*.c src/memory/*.c src/diag/*.c
  src/device/*.c src/link/*.c src/mad/*.c src/cm/*.c src/sysfs/*.c src/subnet/*.c
  src/api/rdmacm/*.c src/api/umad/*.c src/api/netlink/*.c)
file(GLOB preload_sources CONFIGURE_DEPENDS src/preload/*.c)
file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS src/programs/cli/*.c)
set(core_libraries Threads::Threads ${ISAL_LIBRARY} ${CMAKE_DL_LIBS})

add_library(anyverbs_objects OBJECT ${core_sources})

# All state of a process lives here. It is never unloaded, since it may own a thread.
add_library(anyverbs SHARED $<TARGET_OBJECTS:anyverbs_objects> ${preload_sources})
target_link_libraries(anyverbs PRIVATE ${core_libraries})
target_link_options(anyverbs PRIVATE LINKER:-Bsymbolic LINKER:-z,nodelete
  LINKER:--export-dynamic-symbol=syscall) # a program's own definition comes first, as for libc
av_use_version_script(anyverbs cmake/libanyverbs.map)

av_limit_stack_frames(anyverbs_objects)
av_limit_stack_frames(anyverbs)

# Code that runs while other threads are held must take none of a sanitizer's locks, and reads the
# red zones between heap blocks. finish.c runs between two instructions of the program.
file(GLOB held_sources src/memory/*.c src/memory/region/advice.c src/memory/adopt/*.c)
set_source_files_properties(${held_sources} PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
set_property(SOURCE src/memory/adopt/finish.c APPEND PROPERTY COMPILE_OPTIONS -mgeneral-regs-only)

# The same without the libc interposers, for the command and the unit tests.
add_library(anyverbs_static STATIC $<TARGET_OBJECTS:anyverbs_objects>)
target_link_libraries(anyverbs_static PUBLIC ${core_libraries})

add_executable(anyverbs_cli ${cli_sources})
target_link_libraries(anyverbs_cli PRIVATE anyverbs_static)
target_compile_definitions(anyverbs_cli PRIVATE
  AV_VERSION="${PROJECT_VERSION}" AV_SANITIZER_RUNTIME="${AV_SANITIZER_RUNTIME}")
set_target_properties(anyverbs_cli PROPERTIES
  OUTPUT_NAME anyverbs RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)

# What `anyverbs run` needs. Each API library adds itself.
add_custom_target(product DEPENDS anyverbs anyverbs_cli)

av_add_subdirectories(src/api src/preload src/programs)
add_subdirectory(src/scif)
add_subdirectory(src/scif/proxy)
include(cmake/Install.cmake)
if(ANYVERBS_TESTS)
  enable_testing()
  av_add_subdirectories(examples tests bench)
endif()
