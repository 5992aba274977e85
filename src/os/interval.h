/* A set of address ranges that may overlap, searched in logarithmic time. It takes no lock. */
#pragma once

#include "os/list.h"
#include "os/util.h"

/* Set start and end, which is one past the last byte, before inserting. */
struct av_interval {
	uint64_t start, end;
	uint64_t highest_end; /* in the subtree */
	struct av_interval *child[2];
	struct av_list twins; /* a ring of all with this start and end */
	bool in_tree;
};

/* An empty set is a NULL root. */
void av_interval_insert(struct av_interval **root, struct av_interval *interval);
void av_interval_remove(struct av_interval **root, struct av_interval *interval);

/* The lowest one that overlaps the range and that accept, unless it is NULL, agrees to. */
struct av_interval *av_interval_find(struct av_interval *root, uint64_t start, uint64_t end,
				     bool (*accept)(struct av_interval *interval, void *argument),
				     void *argument);
