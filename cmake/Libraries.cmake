# The libraries that we ship. The build tree has the layout of an installation, and both keep the
# libraries in lib/anyverbs, where the loader finds them only for a program that asks.

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/anyverbs)
file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/include ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${CMAKE_BINARY_DIR}/include/anyverbs SYMBOLIC)

# Adds every directory directly under the given ones that has a CMakeLists.txt.
function(av_add_subdirectories)
  foreach(parent IN LISTS ARGN)
    file(GLOB lists CONFIGURE_DEPENDS ${parent}/*/CMakeLists.txt)
    foreach(list IN LISTS lists)
      cmake_path(GET list PARENT_PATH directory)
      add_subdirectory(${directory})
    endforeach()
  endforeach()
endfunction()

# Our code runs on the program's stacks, which may be a coroutine's. os/scratch.h has the room.
# Sanitizers and unoptimised builds enlarge every frame, and another compiler may enlarge one, which
# must not stop a package build.
function(av_limit_stack_frames target)
  if(CMAKE_C_COMPILER_ID STREQUAL "GNU" AND ANYVERBS_TESTS AND NOT ANYVERBS_INSTRUMENT)
    target_compile_options(${target} PRIVATE $<$<CONFIG:RelWithDebInfo>:-Wstack-usage=2048>)
  endif()
endfunction()

function(av_use_version_script target script)
  cmake_path(ABSOLUTE_PATH script)
  target_link_options(${target} PRIVATE LINKER:--version-script=${script})
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${script})
endfunction()

# av_add_api_library(TARGET SONAME libx.so.1 SOURCES file...
#                    [VERSION_SCRIPT file] [LIBRARIES target...] [LINK_NAME libx.so])
# A thin library over libanyverbs.so. LINK_NAME adds the symbolic link that -lx needs.
function(av_add_api_library target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "SONAME;VERSION_SCRIPT;LINK_NAME" "SOURCES;LIBRARIES")
  add_library(${target} SHARED ${arg_SOURCES})
  set_target_properties(${target} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${arg_SONAME}
    INSTALL_RPATH "$ORIGIN" BUILD_WITH_INSTALL_RPATH ON)
  target_link_options(${target} PRIVATE LINKER:--no-as-needed LINKER:-Bsymbolic-functions)
  target_link_libraries(${target} PRIVATE ${arg_LIBRARIES} anyverbs Threads::Threads)
  if(arg_VERSION_SCRIPT)
    av_use_version_script(${target} ${arg_VERSION_SCRIPT})
  endif()
  av_limit_stack_frames(${target})
  add_dependencies(product ${target})
  install(TARGETS ${target} LIBRARY DESTINATION lib/anyverbs)
  if(arg_LINK_NAME)
    set(link ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${arg_LINK_NAME})
    file(CREATE_LINK ${arg_SONAME} ${link} SYMBOLIC)
    install(FILES ${link} DESTINATION lib/anyverbs)
  endif()
endfunction()

# av_add_pkg_config(NAME DESCRIPTION text LIBS "-lx" [CFLAGS "..."] [INCLUDE directory])
# Writes lib/pkgconfig/NAME.pc. Its include path is include/, or the given directory under it.
function(av_add_pkg_config name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "DESCRIPTION;LIBS;CFLAGS;INCLUDE" "")
  if(arg_INCLUDE)
    set(include_suffix /${arg_INCLUDE})
  endif()
  set(file ${CMAKE_BINARY_DIR}/lib/pkgconfig/${name}.pc)
  configure_file(${PROJECT_SOURCE_DIR}/cmake/library.pc.in ${file} @ONLY)
  install(FILES ${file} DESTINATION lib/pkgconfig)
endfunction()
