/* A thread that counts in each page of a range, so that a lost write shows. */
#pragma once

#include <pthread.h>

#include "support/harness.h"

struct writer {
	pthread_t thread;
	uint8_t *pages;
	size_t length;
	_Atomic uint64_t laps;
	_Atomic bool stopping;
};

/* The first word of each page must be 0. */
void start_writer(struct writer *writer, void *pages, size_t length);
void await_lap(struct writer *writer);
/* Fails if any write was lost. */
void stop_writer(struct writer *writer);
