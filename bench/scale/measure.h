/* What the scale benchmarks share. Each is a case of the test harness that prints its figures. */
#pragma once

#include <time.h>

#include "support/endpoint.h"

/* The number in the SCALE variable: how many of its thing a case is to make. */
size_t scale(void);

double seconds_on(clockid_t clock);
double seconds(void);
/* Our share of resident memory, with page tables. Shared pages add up to one across processes. */
uint64_t memory_bytes(void);
void pin_to(unsigned nth_cpu);
void print_figure(const char *name, double value);

/* Spins, where next_completion would nap. */
void spin_for_completions(struct ibv_cq *cq, int count);
/* Millions of 8-byte WRITEs a second, each signalled and polled. */
double write_rate(const struct endpoint *e, unsigned writes);
