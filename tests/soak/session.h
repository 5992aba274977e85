/*
 * A session is one piece of work between two workers, with a thread in each. They share a seed,
 * and a Unix socket beside the device. Either may leave, or be killed, at any point.
 */
#pragma once

#include <stdlib.h>

#include "soak/board.h"
#include "support/harness.h"

/* A ConnectX lists each address for RoCE v1 too. */
#define IPV4_GID (getenv("ANYVERBS_AS") ? 3 : 1)

enum session_kind {
	SESSION_CHAINS,
	SESSION_CHAINS_BY_CM,
	SESSION_CHAINS_ON_XRC,
	SESSION_MESSAGES,
	SESSION_DATAGRAMS,
	SESSION_SCIF,
};

struct session {
	enum session_kind kind;
	enum add_count api;
	uint64_t seed, began_ms;
	bool is_target; /* the end that was called */
	int socket;
	unsigned peer;
	uint32_t peer_life, flap_edges;
	bool broken; /* it ended early */
	_Atomic bool in_swap;
	_Atomic unsigned idle_beats;
	const char *_Atomic step;
	struct session *next;
};

extern unsigned self;

/* A hasty session gives up after 1 s, which a long stop exceeds. The others wait for 17 s. */
static inline bool is_hasty(const struct session *s)
{
	return s->seed >> 62 == 0;
}

static inline uint8_t timeout_of(const struct session *s)
{
	return is_hasty(s) ? 15 : 19;
}

/* Whether a requester should flush its own QP, rather than wait out a long timeout. */
bool should_give_up(struct session *s);

/* Puts the session under the watch for hangs, and takes it out again. */
void begin_session(struct session *s);
void end_session(struct session *s);
unsigned count_sessions(void);
void describe(const struct session *s);
/* The heartbeat's work: fails if a session has been at one step for too long. */
void watch_sessions(void);
/* Names what the session does next, and shows that it has not hung. */
void next_step(struct session *s, const char *step);

/* Both ends call these. False if the peer has gone. */
bool swap(struct session *s, const void *ours, void *theirs, size_t size);
bool meet(struct session *s);

/* Tells the peer to expect failures. */
void leave(struct session *s);
/* Whether the peer has left, or has been killed. */
bool is_alone(struct session *s);
/* Whether a link may have been down since the session began. */
bool has_met_flap(const struct session *s);
/* Fails the run, unless the peer has gone, or it is a timeout that haste or starvation explains. */
void excuse(struct session *s, const char *what, int code, bool is_timeout);
/* Waits a little for the descriptor, and tells whether it is readable. */
bool await_briefly(int descriptor);
/* Sleeps a little longer each time. */
void nap(unsigned *round);

void run_chains(struct session *s);
void run_messages(struct session *s);
void run_scif(struct session *s);
