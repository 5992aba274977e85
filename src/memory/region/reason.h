/* Why a registered range is not mapped by peers. */
#pragma once

#include <stdbool.h>

enum av_reason {
	AV_NO_REASON,

	AV_REASON_OPTION,
	AV_REASON_NO_ACCESS,
	AV_REASON_ON_DEMAND,
	AV_REASON_STACK,
	AV_REASON_PRIVATE_FILE,
	AV_REASON_READ_ONLY,
	AV_REASON_LOST_OBJECT,
	AV_REASON_NO_PAGES_FILE,
	AV_REASON_NO_FORK_HOOK,
	AV_REASON_NO_SEQUENCES,
	AV_REASON_UNMAPPED,

	/* From here on the range is tried again while it carries traffic. */
	AV_REASON_DEFERRED,
	AV_REASON_UNFINISHED,
	AV_REASON_TOO_MANY,
	AV_REASON_NO_MEMORY,
	AV_REASON_SECCOMP,
	AV_REASON_NO_PTRACE,
	AV_REASON_KERNEL_THREADS,
	AV_REASON_THREADS_BUSY,
	AV_REASON_PINNED,
	AV_REASON_MAY_BE_PINNED,
	AV_REASON_COUNT
};

static inline bool av_reason_may_pass(enum av_reason reason)
{
	return reason >= AV_REASON_DEFERRED;
}

/* A word for programs, and a phrase for people. Both accept any number. */
const char *av_reason_code(enum av_reason reason);
const char *av_reason_text(enum av_reason reason);
