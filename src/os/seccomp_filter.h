/* Works out what a seccomp filter would do, without making the call. */
#pragma once

#include <linux/filter.h>
#include <stdbool.h>

/* For a filter that the kernel has accepted. The call's other arguments are taken as 0. */
bool av_filter_kills(const struct sock_fprog *filter, int number, long argument);
