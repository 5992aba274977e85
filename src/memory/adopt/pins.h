/* The second half of the proof that pages may move: the kernel holds no reference to them. */
#pragma once

#include "memory/kernel.h"
#include "memory/region/reason.h"

/* What the process has that can pin pages, or that serves faults in them. */
enum av_pinners {
	AV_PINNER_RING = 1 << 0, /* io_uring, which also does work in a thread between its calls */
	AV_PINNER_OTHER = 1 << 1,
};

/*
 * Under the registry's lock. It proves something only while the threads are held. With may_guess
 * it names them all rather than search for long.
 */
unsigned av_find_pinners(bool may_guess);
/* By the last search. */
bool av_pinners_were_found(void);

/* Whether the kernel has UFFDIO_MOVE for us. Only if userfaultfd is a safe call. */
bool av_can_test_pins(void);

/*
 * While the threads are held. Takes private pages out of their mapping and into *scratch, up to the
 * first that is pinned, and shortens *pages to those. The caller unmaps *scratch.
 */
enum av_reason av_take_unpinned(struct av_range *pages, struct av_range *scratch);
