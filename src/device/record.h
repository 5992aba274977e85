/* Numbered queues: what each QP and SRQ publishes, and how a number leads to it. */
#pragma once

#include <linux/futex.h>

#include "device/published.h"
#include "ipc/arena.h"

#define AV_NUMBER_MASK 0xffffffU
#define AV_PSN_MASK 0xffffffU
#define AV_MULTICAST_QP 0xffffffU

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
