/* The sparse memfd that holds our adopted pages. All under the registry's lock. */
#pragma once

#include "memory/region/table.h"

void av_pages_file_start(int fd);
/* In a forked child. */
void av_pages_file_forget(void);
/* -1 if no pages can be adopted, or if the program has closed it. */
int av_pages_file_fd(void);

/* These three need no lock. The last is false in a child that has run none of our handlers. */
bool av_pages_file_was_used(void);
bool av_pages_file_was_ever_used(void); /* also by an ancestor of this process */
bool av_pages_file_is_ours(void);

bool av_in_pages_file(const struct av_mapping *mapping);
struct av_backing av_pages_file_backing(uint64_t offset);

/*
 * An offset in a new slot, with room on both sides, at which huge pages line up. 0 if none is left.
 */
uint64_t av_pages_file_new_slot(uint64_t address);
bool av_pages_file_in_one_slot(struct av_range offsets);

/* NULL on failure. */
void *av_pages_file_map(struct av_extent extent);
void av_pages_file_punch(struct av_range offsets);

/* These two suit a hold. Pages of zeros stay holes, and holes leave the memory untouched. */
bool av_pages_file_write(int fd, struct av_range offsets, const void *from, bool *has_holes);
bool av_pages_file_read(int fd, struct av_range offsets, void *to);

/* For private pages that the program is giving up. The extent has no backing if that fails. */
struct av_extent av_copy_to_pages_file(struct av_range pages, int protection);
