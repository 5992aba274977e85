/* Which paths under /sys and /dev are ours, by their text alone. All of it is async-signal-safe. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define AV_PCI_DOMAIN "00a7:"
#define AV_MLX5_DRIVER "mlx5_core"
#define AV_NEUTRAL_DRIVER "anyverbs_core"

/* Whether an absolute path names one of our entries in a real directory, or leads through one. */
bool av_is_device_path(const char *path);
/* Whether such an entry could have this name. The name ends at a slash. */
bool av_may_be_entrance(const char *name);
/* Whether an absolute path names a real directory that has entries of ours, or has one below it. */
bool av_is_shared_directory(const char *path);
/* Copies a path without its leading, repeated and final slashes. False if it does not fit. */
bool av_tidy_device_path(const char *path, char *tidy, size_t size);
