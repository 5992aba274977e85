# The libraries must be the plain ones here: it is the program that brings a sanitizer, or valgrind.
if(ANYVERBS_INSTRUMENT MATCHES "address|thread|fuzz" OR CMAKE_CROSSCOMPILING)
  return()
endif()

av_add_program(refuse SOURCES refuse.c LIBRARIES memory_support)
av_add_program(resident SOURCES resident.c LIBRARIES memory_support ibverbs)
foreach(sanitizer address thread)
  av_add_program(resident_${sanitizer} SOURCES resident.c LIBRARIES memory_support ibverbs)
  target_compile_options(resident_${sanitizer} PRIVATE -fsanitize=${sanitizer})
  target_link_options(resident_${sanitizer} PRIVATE -fsanitize=${sanitizer})
endforeach()

av_add_test(surroundings COMMAND /usr/bin/python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_surroundings.py
  BARE NETNS TIMEOUT 300)
