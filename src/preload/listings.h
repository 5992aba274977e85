/* Our entries in the listings of real directories, such as /sys/class and /sys/bus/pci/devices. */
#pragma once

#include <dirent.h>
#include <stdbool.h>

typedef int av_entry_filter(const struct dirent *entry);
typedef int av_entry_order(const struct dirent **a, const struct dirent **b);

/* Whether we add to the listing of the directory with this absolute path. */
bool av_adds_to_listing(const char *path);
/* As scandir, whose own calls inside libc never reach us. */
int av_scan_directory(const char *path, struct dirent ***list, av_entry_filter *filter,
		      av_entry_order *order);
