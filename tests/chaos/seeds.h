/* Runs a pair of processes for each seed of --chaos, several pairs at a time. */
#pragma once

#include "support/endpoint.h"

struct seeds {
	unsigned first, count;
	const char *kinds; /* as ",all", or empty */
	uint64_t question;
};

/* The program defines this. It runs in both processes of a pair, and the first one answers. */
uint64_t run_seed(struct peer *peer, uint64_t question);

/* The answers of all seeds, ORed. With TEST_ON_WIRE each pair is on two hosts. */
uint64_t run_seeds(struct seeds seeds);

/* The variable's value, or the default. */
unsigned count_from(const char *variable, unsigned otherwise);
bool is_on_wire(void);
