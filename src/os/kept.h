/*
 * Files that stay within reach after a process has dropped root. A kept file is held open, also
 * across exec, and is found again by its mark.
 */
#pragma once

#include <sys/types.h>

/* Does nothing if the file is kept already, or cannot be opened. Allocates nothing. */
void av_keep_file(const char *path, int flags);

/* open(2), or if that gives EACCES a duplicate of the kept descriptor. Sets O_CLOEXEC. */
int av_open_kept(const char *path, int flags, mode_t mode);
