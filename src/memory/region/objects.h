/*
 * The shared objects that the program has mapped, and our descriptors of them. Those are O_PATH
 * descriptors, because closing one leaves the program's POSIX locks alone. All under the registry's
 * lock.
 */
#pragma once

#include "memory/region/table.h"

/* Finds the object behind a shared mapping. False if nothing leads to it any more. */
bool av_object_find(const struct av_mapping *mapping, struct av_backing *backing);
/* Closes our descriptor, unless something still needs it. */
void av_object_release(struct av_backing backing);
/* A mapping of a file for ourselves; NULL on failure. */
void *av_object_map(struct av_extent extent);

/* The program may close and unlink a file that it has mapped, and register it later. */
void av_object_note_mapping(int fd, struct av_range pages);
void av_object_note_unmapping(struct av_range pages);
/* Without the lock. False if the last call would have nothing to do. */
bool av_objects_are_noted(void);

/* In a forked child, which still has the program's mappings, but no extents. */
void av_objects_forget(void);
