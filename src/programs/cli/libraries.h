/* Our libraries, which lie in ../lib/anyverbs as seen from the command, wherever that was moved. */
#pragma once

#include <limits.h>
#include <stdbool.h>

/* Both are false after one line on stderr. */
bool av_find_libraries(char directory[PATH_MAX]);
/* Appends them to LD_PRELOAD by full path, since only that beats a program's DT_RPATH. */
bool av_preload_libraries(void);
