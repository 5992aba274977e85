/*
 * What the device keeps in its arena, for other processes to read. A peer may hold any value in
 * these fields, so whoever follows an offset or a count checks it first.
 */
#pragma once

#include "device/device.h"
#include "ipc/fabric.h"
#include "memory/access/hazard.h"

enum av_record_kind {
	AV_RECORD_UNUSED,
	AV_RECORD_QP,
	AV_RECORD_SRQ,
	AV_RECORD_DESTROYED
};

/* The owner raises its epoch after withdrawing or narrowing anything in the first line. */
struct av_record {
	AV_OWN_LINE _Atomic uint32_t incarnation; /* changes once it has taken its last message */
	_Atomic uint8_t kind;
	_Atomic uint8_t state; /* enum ibv_qp_state; a requester that is refused stores ERR */
	uint8_t type;          /* enum ibv_qp_type */
	uint8_t mtu, max_dest_rd_atomic, min_rnr_timer;
	av_port_id port, dest_port;
	uint32_t number, pd, access, qkey, dest_qp;
	uint32_t rq, cq; /* offsets of an av_rq_record and an av_cq_record */
	uint32_t srq_number;
	union {
		uint64_t xrcd;
		uint64_t dc_key; /* of a DCT */
	};
	_Atomic uint32_t openers;     /* handles to an XRC target QP, its maker's included */
	_Atomic uint32_t revocations; /* rises before each; it guards remote copies */

	/* Written by the requester. */
	AV_OWN_LINE _Atomic uint32_t expected_psn;
	_Atomic uint32_t announced; /* COMM_EST has been raised */
	/*
	 * Written by the owner, and read only to explain a refusal: rights that DEVX did not grant.
	 */
	uint8_t by_devx, ignored_access;
	/* Likewise: the cause that moved the QP to ERR, and the receives that RESET threw away. */
	_Atomic uint16_t failure;
	_Atomic uint32_t discarded_receives;
};

/* The root of a process's records. */
struct av_directory {
	/*
	 * A robust mutex that the engine thread holds for good. The kernel marks it as the process
	 * dies, before any wait() for it can return; a hang-up would reach us only later.
	 */
	union {
		pthread_mutex_t mutex;
		_Atomic uint32_t word;
	} life;
	_Atomic uint32_t ports_down; /* an av_port_bit for each that this process has down */
	AV_OWN_LINE _Atomic uint32_t slow_calls; /* how many threads are in an AV_SLOW_CALL */
	AV_OWN_LINE _Atomic uint32_t blocks[AV_NUMBER_BLOCKS];
};

enum av_key_kind {
	AV_KEY_REGION,
	AV_KEY_WINDOW_1,
	AV_KEY_WINDOW_2,
	AV_KEY_DMA_REGION,  /* reaches the DMA mappings of the moment */
	AV_KEY_DMA_MAPPING, /* never used as a key */
};

/* When a key dies its other fields stay, as evidence, until the slot is reused. */
struct av_key_entry {
	AV_OWN_LINE _Atomic uint32_t live_key; /* without the remote bit; 0 unless it is usable */
	uint32_t last_key;
	uint32_t pd;
	uint32_t region_key; /* for a window */
	av_range_id range_id;
	uint32_t bound_qp;        /* for a type 2 window */
	_Atomic uint32_t version; /* rises each time that the key dies */
	uint8_t access;
	bool one_key; /* its rkey was issued without the remote bit */
	uint8_t kind;
	bool allocated : 1, relaxed : 1; /* the second is IBV_ACCESS_RELAXED_ORDERING */
	uint64_t start, length;          /* as requests address it */
	uint64_t address;                /* of start, in the owner */
	uint64_t died;                   /* av_now() */
};

struct av_key_table {
	uint32_t secret[3];
	bool distinct_rkeys;
	_Atomic uint32_t slots_used;
	struct av_key_entry entries[AV_MAX_KEYS + 1];
};

/* The low bits of a CQ's arming word. device/notify.c explains the protocol. */
enum av_arm {
	AV_DISARMED,
	AV_ARMED_SOLICITED,
	AV_ARMED_ANY,
	AV_FIRED, /* its event has not been taken */
};

enum {
	AV_ARM_MASK = 3,
	AV_SENDERS_FIRE = 4,
	AV_ARM_SHIFT = 3, /* above: a count of the owner's changes, or the time of AV_FIRED */
};

static inline enum av_arm av_arm_state(uint64_t word)
{
	return (enum av_arm)(word & AV_ARM_MASK);
}

static inline uint64_t av_fired_at(uint64_t now)
{
	return now << AV_ARM_SHIFT | AV_FIRED;
}

struct av_cq_record {
	AV_OWN_LINE _Atomic uint64_t armed;
	uint32_t number;
	_Atomic uint32_t capacity;
	bool wakeable; /* it may ever be armed */
	bool timestamps;
};

/* One posted receive, in a pool of equal strides. */
struct av_receive {
	_Atomic uint32_t posted; /* in a QP's own queue: its position plus 1, stored last */
	uint32_t sge_count;
	uint64_t wr_id;
	struct ibv_sge sges[];
};

/* A shared queue has a ring of tickets after it; then comes the pool. */
struct av_rq_record {
	AV_OWN_LINE uint32_t slots; /* a power of two */
	uint32_t stride;
	uint32_t pd;
	bool shared;
	bool lazy; /* the owner learns of new receives only when it looks: see av_rq.refill */
	_Atomic uint32_t limit; /* of a shared queue; 0 when not armed */
	_Atomic uint32_t
		looks; /* of a lazy queue: rises before and after each that was asked for */
	AV_OWN_LINE _Atomic uint32_t tail; /* written by the owner */
	AV_OWN_LINE _Atomic uint32_t head; /* written by whoever claims */
};
