cmake_minimum_required(VERSION 3.18)
project(anyverbs VERSION 0.1.0 LANGUAGES C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/anyverbs)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Werror -fno-plt -fno-semantic-interposition)
include_directories(src include)
find_package(Threads REQUIRED)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS
  src/os/*.c src/fabric/*.c src/memory/*.c src/insight/*.c src/device/*.c src/link/*.c src/cm/*.c)
add_library(anyverbs_objects OBJECT ${core_sources})
add_library(anyverbs_static STATIC $<TARGET_OBJECTS:anyverbs_objects>)
target_link_libraries(anyverbs_static PUBLIC Threads::Threads)
