/* Numbered queues: what each QP and SRQ publishes, and how a number leads to it. */
#pragma once

#include <linux/futex.h>

#include "device/device.h"
#include "ipc/arena.h"
#include "ipc/fabric.h"

#define AV_NUMBER_MASK 0xffffffU
#define AV_PSN_MASK 0xffffffU
#define AV_MULTICAST_QP 0xffffffU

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
	uint64_t xrcd;
	_Atomic uint32_t openers;     /* handles to an XRC target QP, its maker's included */
	_Atomic uint32_t revocations; /* changes before each revocation, as a courier's guard */

	/* Written by the requester. */
	AV_OWN_LINE _Atomic uint32_t expected_psn;
	_Atomic uint32_t announced; /* COMM_EST has been raised */
	/* Written by the owner, and read only to explain a refusal: rights that DEVX did not grant.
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

static inline uint32_t av_port_bit(av_port_id id)
{
	return 1U << id % AV_MAX_DEVICES;
}

static inline struct av_directory *av_directory(char *arena)
{
	return av_arena_root(arena, AV_ROOT_RECORDS, sizeof(struct av_directory));
}

static inline bool av_directory_dead(const struct av_directory *directory)
{
	return av_load(&directory->life.word) & FUTEX_OWNER_DIED;
}

static inline bool av_state_receives(enum ibv_qp_state state)
{
	return state >= IBV_QPS_RTR && state < IBV_QPS_ERR;
}

/* True for the first message to reach the QP in RTR, which raises COMM_EST. */
static inline bool av_record_establish(struct av_record *record)
{
	return !av_load(&record->announced) && !atomic_exchange(&record->announced, 1);
}

/* Moves a running QP's record to ERR. Its owner notices at its next call, or by a message. */
static inline void av_record_fail(struct av_record *record)
{
	uint8_t state = av_load(&record->state);

	while (state >= IBV_QPS_RTR &&
	       !atomic_compare_exchange_weak(&record->state, &state, IBV_QPS_ERR))
		;
}

/* The first cause stands until RESET. record may be NULL. */
static inline void av_record_note_failure(struct av_record *record, enum av_cause_code code)
{
	if (record && !av_load(&record->failure))
		av_store(&record->failure, (uint16_t)code);
}

/* NULL unless that process has the number's block. */
struct av_record *av_record_find(char *arena, uint32_t number);

/* Our own records, under av_device_lock. */
int av_records_start(void);
struct av_record *av_record_allocate(struct av_object *object);
/* After this no av_record_get finds the object; it returns when those that did have put it. */
void av_record_withdraw(struct av_record *record);
void av_record_free(struct av_record *record);
/* Makes the messages that are still on their way to it stale. */
void av_record_renew(struct av_record *record);

/* The QP or SRQ of ours with this number, kept alive until av_record_put. Any lock may be held. */
struct av_object *av_record_get(uint32_t number, enum av_object_kind kind);
void av_record_put(uint32_t number);

/* The same without a reference, for a caller that keeps the object alive by other means. */
struct av_object *av_record_peek(uint32_t number);
