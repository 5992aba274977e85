/* A temporary file through which the descendants of `anyverbs run` report to it. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

struct av_run_file {
	int fd;
	char path[PATH_MAX];
};

/* It holds `size` zeros. False after one line on stderr, which names the option. */
bool av_run_file_create(struct av_run_file *file, const char *option, size_t size);
/* Does nothing to a file that is all zero. */
void av_run_file_remove(struct av_run_file *file);
