/*
 * Litmus tests: tiny programs, each with one weak outcome. P posts and T is the target. Capitals
 * are words at T and small letters words at P, and all start at 0.
 */
#pragma once

#include "support/endpoint.h"

/* One run of one test, as one of its two processes sees it. The QPs are new. */
struct round {
	struct peer *peer;
	struct endpoint *e, *second;
	bool is_p;
	bool twin; /* the corrected program, in which the outcome must never appear */
};

enum verdict {
	FORBIDDEN,
	BY_DEFAULT, /* classes A and B */
	WITH_ALL,   /* class C, and so forbidden by default */
};

enum needs {
	RELAXED_REGION = 1,
	ANY_RECEIVE = 2, /* QPs with MLX5DV_QP_CREATE_OOO_DP */
	SECOND_QP = 4,
	ONE_HOST = 8, /* for the weak outcome to appear */
};

struct litmus {
	const char *name;
	bool (*run)(const struct round *round); /* true in either process: the weak outcome */
	enum verdict verdict;
	unsigned needs;
};

extern const struct litmus litmus_tests[];
extern const unsigned litmus_count;
