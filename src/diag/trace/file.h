/* The file of --trace, which all processes of a run append to. One thread calls at a time. */
#pragma once

#include "os/util.h"

/* How long one record may be. */
#define AV_TRACE_MAX_RECORD 4000

/* Opens or creates the file. False after one line on stderr. */
bool av_trace_file_open(const char *path);
/* Whether the file may be used, for the launcher. False after one line on stderr. */
bool av_trace_file_check(const char *path);

/*
 * Adds a record of whole packets, at least 8 bytes long. It is in the file when this returns. False
 * once the trace has had to end, which one line on stderr says.
 */
bool av_trace_file_append(const void *record, size_t length);

/* In a forked child, which must not write into its parent's pages. */
void av_trace_file_forget(void);
