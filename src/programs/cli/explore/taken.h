/* The liberties that one run took, as read from its log. */
#pragma once

#include "diag/chaos/log.h"

/* One kind at one place, with the most telling thing that was seen there. */
struct av_taken {
	enum av_liberty kind;
	enum av_chaos_fact fact;
	const char *labels, *stack, *other_labels, *other_stack; /* each may be empty */
};

/* By kind, and then as they came. The strings lie in text. */
struct av_taken_list {
	struct av_taken *items;
	size_t count;
	char *text;
};

/* The program may have scribbled on the log, so a line that makes no sense is passed over. */
struct av_taken_list av_taken_read(const char *log);
void av_taken_free(struct av_taken_list *list);
