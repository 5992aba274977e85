/* What `ps`, `top` and `doctor` print alike. */
#pragma once

#include "diag/text.h"
#include "diag/watch/status_query.h"
#include "topology/hosts.h"

/* For several in one printf. */
struct av_cell {
	char text[96];
};

struct av_cell av_cell(const char *format, ...) __attribute__((format(printf, 1, 2)));
struct av_cell av_size_cell(uint64_t bytes);
struct av_cell av_rate_cell(uint64_t bytes, double seconds);
/* By the name that it has in the process with this head. */
struct av_cell av_device_cell(const struct av_status_head *head, unsigned index);
/* In a cluster, " on " and the process's host; else empty. */
struct av_cell av_host_cell(const struct av_status_process *process);
/* Safe on a terminal. */
struct av_cell av_name_cell(const struct av_status_process *process);

enum av_colour {
	AV_PLAIN = 0,
	AV_BOLD = 1,
	AV_RED = 31,
	AV_GREEN = 32,
	AV_YELLOW = 33
};

/* printf, in colour if stdout is a terminal. */
void av_print_in(enum av_colour colour, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* False after one line on stderr. */
bool av_view_fabric(struct av_status_query *query, bool with_objects);
