/* Sending a path that leads to the device, however it is spelt, to the view. */
#pragma once

#include <limits.h>

#include "os/scratch.h"
#include "os/util.h"

struct av_placement {
	char device_path[PATH_MAX]; /* absolute */
	char buffer[PATH_MAX];
};

/* A test of the text alone, which rules out nearly every path. Async-signal-safe. */
bool av_may_lead_to_device(const char *path);

/*
 * NULL unless the path, taken from the directory `at`, leads to the device. Otherwise the result is
 * for av_scratch_return. Keeps errno, and is async-signal-safe.
 */
struct av_placement *av_find_device_path(int at, const char *path);
/* Where that is in the view. */
const char *av_place_in_view(struct av_placement *placement);

static inline void av_placement_cleanup(struct av_placement *const *placement)
{
	if (unlikely(*placement))
		av_scratch_return(*placement);
}

/* Declares `placement`, which is NULL for the paths that are not ours. */
#define AV_FIND_DEVICE_PATH(at, path)                                                         \
	__attribute__((cleanup(av_placement_cleanup))) struct av_placement *const placement = \
		unlikely(av_may_lead_to_device(path)) ? av_find_device_path(at, path) : NULL

/* The same, and replaces the variable `path` by its place in the view. */
#define AV_PLACE(at, path)             \
	AV_FIND_DEVICE_PATH(at, path); \
	(path) = unlikely(placement) ? av_place_in_view(placement) : (path)
