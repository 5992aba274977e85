av_add_program_test(process_paths SOURCES paths_test.c LIBRARIES test_support LABELS sanitize)
av_add_test(harness_tools COMMAND /usr/bin/python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_harness.py BARE)

# A sanitizer brings an allocator, threads and stack frames of its own.
if(ANYVERBS_INSTRUMENT OR CMAKE_CROSSCOMPILING)
  return()
endif()

set(libraries /usr/bin/python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_libraries.py)
av_add_test(vendor_libraries COMMAND ${libraries} Vendors BARE)
av_add_test(dpdk COMMAND ${libraries} Dpdk BARE NETNS LONG)
av_add_test(gvisor COMMAND under-gvisor BARE NETNS TIMEOUT 60)

add_library(process_support STATIC loop.c ../cm/common.c)
target_link_libraries(process_support PUBLIC test_support rdmacm ibverbs)
# mlockall needs CAP_IPC_LOCK for more than a few megabytes.
av_add_program_test(process_life SOURCES life_test.c LIBRARIES process_support ADMIN)
av_add_program_test(process_stack SOURCES stack_test.c LIBRARIES process_support NETNS)

add_library(allocators_objects OBJECT allocators_test.c)
target_link_libraries(allocators_objects PUBLIC process_support)
av_add_program(allocators_plain LIBRARIES allocators_objects)

# Tests the allocator NAME preloaded, and linked from the file LINKED, with and without --check.
function(av_test_allocator name symbol linked)
  find_library(${name}_shared ${name})
  find_library(${name}_linked ${linked})
  if(NOT ${name}_shared OR NOT ${name}_linked)
    av_add_test(allocator_${name} COMMAND sh -c "echo lib${name} is not installed && false" BARE)
    return()
  endif()
  av_add_program(allocators_${name} LIBRARIES allocators_objects
    -Wl,-u,malloc,-u,${symbol},--export-dynamic ${${name}_linked} -l:libstdc++.so.6 m)
  set(settings TEST_ALLOCATOR_SYMBOL=${symbol} ${ARGN})
  foreach(options "" --check)
    string(REPLACE "--" "_" suffix "${options}")
    av_add_test(allocator_${name}_linked${suffix} COMMAND allocators_${name} RUN ${options} NETNS
      ENVIRONMENT ${settings})
    av_add_test(allocator_${name}_preloaded${suffix} BARE NETNS ENVIRONMENT ${settings}
      COMMAND env LD_PRELOAD=${${name}_shared} anyverbs run ${options} --
        $<TARGET_FILE:allocators_plain>)
  endforeach()
endfunction()

# With no cache for each thread, every call takes the allocator's locks.
av_test_allocator(jemalloc mallctl libjemalloc_pic.a MALLOC_CONF=tcache:false,narenas:1)
av_test_allocator(tcmalloc_minimal tc_malloc libtcmalloc_minimal.a TCMALLOC_RELEASE_RATE=10)
av_test_allocator(mimalloc mi_malloc mimalloc)
