/* Numbered queues: what each QP and SRQ publishes, and how a number leads to it. */
#pragma once

#include "device/device.h"
#include "fabric/arena.h"
#include "fabric/fabric.h"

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
	AV_OWN_LINE _Atomic uint32_t incarnation; /* changes when it stops taking requests */
	_Atomic uint8_t kind;
	_Atomic uint8_t state; /* enum ibv_qp_state; a requester that is refused stores ERR */
	uint8_t type;          /* enum ibv_qp_type */
	uint8_t port, dest_port, mtu, max_dest_rd_atomic, min_rnr_timer;
	uint32_t number, pd, access, qkey, dest_qp;
	uint32_t rq, cq; /* offsets of an av_rq_record and an av_cq_record */
	uint32_t srq_number;
	uint64_t xrcd;
	_Atomic uint32_t openers; /* of an XRC target QP */

	/* Written by the requester. */
	AV_OWN_LINE _Atomic uint32_t expected_psn;
	_Atomic uint32_t announced; /* COMM_EST has been raised */
};

/* NULL unless that process has the number's block. */
struct av_record *av_record_find(char *arena, uint32_t number);

/* Our own records, under av_device_lock. */
int av_records_start(void);
struct av_record *av_record_allocate(struct av_object *object);
/* After this no av_record_get finds the object; it returns when those that did have put it. */
void av_record_withdraw(struct av_record *record);
void av_record_free(struct av_record *record);

/* The QP or SRQ of ours with this number, kept alive until av_record_put. Any lock may be held. */
struct av_object *av_record_get(uint32_t number, enum av_object_kind kind);
void av_record_put(uint32_t number);

/* The same without a reference, for a caller that keeps the object alive by other means. */
struct av_object *av_record_peek(uint32_t number);
