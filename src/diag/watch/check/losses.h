/* For losses.c alone: what a process publishes about regions that have lost their memory. */
#pragma once

#include "os/util.h"

#define AV_LOSSES 1024

/*
 * The owner clears key, stores the range, and releases key. Whoever serves a request there acquires
 * key, fills in the use, and releases used. Two at once may mix their values, which only the
 * message shows.
 */
struct av_loss {
	_Atomic uint32_t key, used;
	_Atomic uint64_t start, end;
	_Atomic uint64_t use_address;
	_Atomic uint32_t use_length, use_access, use_qp, use_member;
};

/* A region's entry is the one at its slot in the table of keys, modulo their number. */
struct av_loss_table {
	AV_OWN_LINE _Atomic bool any_used;
	struct av_loss losses[AV_LOSSES];
};
