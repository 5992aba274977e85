/*
 * The connection manager on a wire and a clock of our own. The linker puts these in place of QP 1,
 * the timers and the reports. Both ends of a connection live in this process, which holds no lock
 * because nothing else runs.
 */
#pragma once

#include "cm/internal.h"

#define WIRE_PORT 7471
#define WIRE_CAPACITY 4096
#define MAX_ENDS 256

/* One id, and what its program has been told. */
struct end {
	struct av_cm_id *id; /* NULL once destroyed */
	unsigned events[AV_CM_EVENT_TIMEWAIT_EXIT + 1];
	int status;
	uint32_t peer_qp;
};

extern struct wire {
	uint8_t mads[WIRE_CAPACITY][AV_MAD_BYTES];
	unsigned count;
	struct end ends[MAX_ENDS];
	unsigned end_count, backlog; /* each request uses up one of the backlog */
	bool refused;                /* as ICMP would say */
	enum av_cause_code last_report;
} wire;

/* Destroys every end, and lets all that lingers expire. Ends the process if there is no fabric. */
void wire_reset(void);
struct end *wire_listen(uint16_t space);
/* Sends a request. Its QP number is 1 more than the end's index. NULL if there is no room. */
struct end *wire_connect(uint16_t space);
struct av_cm_terms wire_terms(const struct end *end);
void wire_destroy(struct end *end);

void wire_inject(const uint8_t mad[AV_MAD_BYTES]);
/* Removes one datagram from the wire. */
void wire_take(unsigned index, uint8_t mad[AV_MAD_BYTES]);
void wire_pass_time(uint64_t nanoseconds);
