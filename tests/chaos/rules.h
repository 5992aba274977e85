/* Judges the recorded steps of one QP by the ordering rules. It shares no code with the device. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum operation {
	SEND,
	WRITE,
	WRITE_WITH_IMM,
	READ,
	FETCH_ADD,
	COMPARE_SWAP,
	OPERATIONS
};

enum step_kind {
	GATHER,
	PLACE,
	SAMPLE,
	LAND,
	COMPLETE,
	STEP_KINDS
};

struct posted {
	enum operation operation;
	uint32_t local, remote, length; /* offsets in buffers that begin on a cache line */
	bool fenced, is_inline, relaxed;
	uint64_t compare_add, swap;
};

struct step {
	unsigned request;
	enum step_kind kind;
	uint32_t offset, length;
};

#define MOST_REQUESTS 8
#define MOST_STEPS 64

struct history {
	struct posted requests[MOST_REQUESTS];
	struct step steps[MOST_STEPS];
	unsigned request_count, step_count;
	unsigned read_depth;
	bool class_c; /* what only the specification allows is accepted too */
};

/* NULL, or the rule that is broken. */
const char *broken_rule(const struct history *history);

/* A bit for each pair of kinds, earlier * STEP_KINDS + later, of which the later went first. */
uint64_t passes_in(const struct history *history);

static inline bool is_atomic(const struct posted *request)
{
	return request->operation >= FETCH_ADD;
}

static inline bool is_fetch(const struct posted *request)
{
	return request->operation >= READ;
}
