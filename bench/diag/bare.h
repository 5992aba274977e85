/*
 * Included first in a copy of the device that is to have no diagnostics on its data path: the test
 * of av_watching and the byte counts fold away, by the names that the macros are given.
 */
#pragma once

#include "os/util.h"

#undef av_load
#define av_load(object)                                               \
	(__builtin_strcmp(#object, "&av_watching")                    \
		 ? atomic_load_explicit(object, memory_order_relaxed) \
		 : 0)

#undef av_add
#define av_add(counter, amount)                         \
	(__builtin_strstr(#counter, "_bytes") ? (void)0 \
					      : av_store(counter, av_load(counter) + (amount)))
