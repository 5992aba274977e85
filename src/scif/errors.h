/* How SCIF's calls fail. Inside the library a failure is an errno that has been explained. */
#pragma once

#include <sys/types.h>

#include "diag/report.h"

/* Each explains the cause, and is its errno. A note is for what correct programs also meet. */
#define refuse(call, name, ...) refuse_argument(call, NULL, name, __VA_ARGS__)
#define refuse_argument(call, subject, name, ...) \
	explain(AV_ERROR, call, subject, &(struct av_cause){AV_CAUSE_##name, {__VA_ARGS__}})
#define note(call, name, ...) \
	explain(AV_NOTE, call, NULL, &(struct av_cause){AV_CAUSE_##name, {__VA_ARGS__}})

int explain(enum av_severity severity, const char *call, const char *subject,
	    const struct av_cause *cause);
/* For a failed system call or allocation. */
int refuse_for_shortage(const char *call, int error);
/* Returns 0 or EFAULT. */
int check_buffer(const char *call, const void *buffer, size_t length, bool writable);
/* These return 0 or EINVAL. name is that of the argument `start`. */
int check_pages(const char *call, const char *name, uint64_t start, uint64_t length);
int check_offset_range(const char *call, off_t offset, uint64_t length);

/* What a public call returns. */
int result_of(int error);
