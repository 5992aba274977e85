/*
 * One window for all QPs of this process that lead to one host. They fill the same socket or switch
 * port, and even the smallest window for each of a few thousand QPs would overflow it. A QP that is
 * alone obeys only its own window. Otherwise QPs take turns, first come, first served, and
 * congestion shrinks only the host's window.
 *
 * The host's lock comes after the QP's, and nothing is taken under it.
 */
#pragma once

#include "link/roce/rc/window.h"
#include "os/list.h"
#include "os/lock.h"

struct av_host_window {
	struct av_lock lock;
	struct av_window window;
	uint32_t in_flight;
	struct av_list waiting; /* of av_host_share */
	uint32_t run;           /* the packets in a GSO run */
	uint64_t shrunk_at, doubled_at, paced_until;
	unsigned doublings;       /* of the timeout, since a round trip was last measured */
	uint64_t silent_since;    /* its last acknowledgement, or the first packet after a pause */
	_Atomic uint64_t turn_at; /* when av_host_next_turn will give a QP, or AV_NEVER */
};

/* A QP's part in it. Positions are the requester's. */
struct av_host_share {
	struct av_host_window *host; /* NULL for a QP that shares nothing */

	/* Under the host's lock. */
	struct av_list node;
	uint32_t qp_number, charged;
	bool has_turn;

	/* Under the QP's lock. The transport sets the first four. */
	bool wants_turn; /* it has more to send than it was allowed */
	bool congested;
	uint64_t round_trip;
	uint64_t uncharged_until; /* what lies before this position counts as lost */
	uint64_t oldest;          /* at the last av_host_settle */
	bool crowded;             /* other QPs were sending or waiting then */
	uint64_t timeout;         /* after which the host's silence suggests a loss */
	uint64_t charged_until;   /* 0 while nothing is charged */
	bool waiting;             /* for a turn */
	uint64_t stalled_since; /* 0 unless it waits with nothing in flight; its timers stand still
				 */
	uint64_t silent_at;     /* when it may send without a turn, unless the host answers first */
};

struct av_flow;

/* capacity is about how many packets the host's socket holds. */
void av_host_window_init(struct av_host_window *host, uint32_t capacity, uint32_t run);
/* The number of a QP that may send now, and must be run; or 0. No QP's lock is needed. */
uint32_t av_host_next_turn(struct av_host_window *host, uint64_t now);

/* Before sending: how many packets the QP may add to those in flight. */
uint32_t av_host_allowance(struct av_flow *flow, uint64_t now);
/* After sending or receiving. */
void av_host_settle(struct av_flow *flow, uint64_t now);

/* When av_host_check_timers must be called, or AV_NEVER. */
uint64_t av_host_deadline(const struct av_host_share *share);
void av_host_check_timers(struct av_flow *flow, uint64_t now);
