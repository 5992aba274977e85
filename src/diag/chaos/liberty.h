/* The liberties that an adapter may take with the order of things. docs/races.md describes them. */
#pragma once

#include "os/util.h"

/* The plainer come first: of two that each make a program fail, `explore` keeps the earlier. */
enum av_liberty {
	AV_NO_LIBERTY,
	AV_LATE_START,
	AV_EARLY_GATHER,
	AV_LATE_SAMPLE,
	AV_TORN_READ,
	AV_PARTIAL_WRITE,
	AV_SPLIT_ATOMIC,
	AV_LATE_COMPLETION,
	AV_RESEND,
	AV_SHORT_POLL,
	AV_LATE_CM,
	AV_SLOW_CM_CALL,
	AV_DEADLINES,
	AV_LATE_DMA,
	AV_RELAXED,
	AV_ANY_RECEIVE,
	AV_UNORDERED_WRITE,
	AV_UNORDERED_READ,
	AV_TORN_LINE,
	AV_EARLY_COMPLETION,
	AV_LATE_RECEIVE_ENTRY,
	AV_STRICT_ARMING,
	AV_EARLY_DISCONNECT,
	AV_LOST_ACK,
	AV_LOST_DATAGRAM,
	AV_UNORDERED_DATAGRAM,
	AV_LIBERTIES
};

#define AV_LIBERTY_BIT(kind) (UINT32_C(1) << (kind))

struct av_liberty_info {
	const char *name; /* as in --chaos; it never changes once released */
	/*
	 * A: a ConnectX does it. B: once the program sets a flag. C: the specification allows it.
	 */
	char class;
};

extern const struct av_liberty_info av_liberties[AV_LIBERTIES];

/* AV_NO_LIBERTY if none has that name. */
enum av_liberty av_liberty_called(const char *name, size_t length);

/* What was seen while a liberty was being taken. A later one explains a failure better. */
enum av_chaos_fact {
	AV_FACT_TAKEN,
	AV_FACT_OTHER_QP,       /* a later request of another QP went first */
	AV_FACT_PASSED,         /* a later request of the same QP went first */
	AV_FACT_RESULT_USED,    /* the program read the buffer of a fetch that had not begun */
	AV_FACT_BUFFER_CHANGED, /* between the post and the start */
	AV_FACT_SAME_LOCAL,     /* the request that went first sends what this one fetches */
	AV_FACT_SAME_REMOTE,    /* it changes what this one reads */
	AV_FACT_WORD_STORED,    /* by a thread of the target, while an atomic was split */
	AV_CHAOS_FACTS
};
