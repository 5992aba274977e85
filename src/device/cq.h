/* Completion queues and completion channels. */
#pragma once

#include "device/device.h"
#include "os/lock.h"

struct av_cq;

struct av_cqe {
	struct ibv_wc wc;          /* opcode is valid for failures too */
	_Atomic uint32_t *retired; /* the queue counter that polling this entry advances, or NULL */
	uint32_t retired_value;
	bool solicited;
	uint8_t wr_opcode;  /* of a send queue's entry */
	uint64_t timestamp; /* av_now(), if the CQ asked for it */
};

enum av_arm {
	AV_DISARMED,
	AV_ARMED_SOLICITED,
	AV_ARMED_ANY
};

/* The published part. */
struct av_cq_record {
	AV_OWN_LINE _Atomic uint32_t
		armed; /* enum av_arm in the low 2 bits, under a count of armings */
	uint32_t number;
	_Atomic uint32_t capacity;
	bool wakeable; /* it may ever be armed */
	bool timestamps;
};

struct av_channel {
	struct ibv_comp_channel ibv;
	struct av_object object;
	struct av_event_queue *events;
};

/* For an API that keeps the entries in a ring of its own. Both run under the CQ's lock. */
struct av_cq_sink {
	bool (*store)(struct av_cq *cq, const struct av_cqe *cqe); /* false: overrun */
	void (*notify)(struct av_cq *cq); /* optional: in place of the channel's event */
};

struct av_cq {
	union {
		struct ibv_cq ibv; /* handle is the CQ number, which is never 0 */
		struct ibv_cq_ex ex;
		char room[sizeof(struct ibv_cq_ex) + 64];
	};
	AV_OWN_LINE struct av_lock lock;
	uint32_t head, tail, mask, capacity;
	struct av_cqe *ring;
	struct av_cq_record *record;
	const struct av_cq_sink *sink;
	bool timestamps, ignore_overrun, overrun;
	enum av_arm armed;
	struct av_inlets *inlets;        /* the local link's lanes */
	struct av_list stalled;          /* QPs whose oldest request is waiting */
	_Atomic unsigned unacknowledged; /* completion events that the program holds */
	struct av_object object;
};

#define av_cq(pointer) ((struct av_cq *)(pointer))
#define av_channel(pointer) ((struct av_channel *)(pointer))

struct av_cq_attr {
	int entries, comp_vector;
	struct av_channel *channel;
	void *cq_context;
	bool timestamps, ignore_overrun;
	const struct av_cq_sink *sink;
	void *provider;
};

struct av_channel *av_channel_create(struct av_context *context);
int av_channel_destroy(struct av_channel *channel);
/* As ibv_get_cq_event and ibv_ack_cq_events. */
int av_channel_get_event(struct av_channel *channel, struct av_cq **cq);
void av_cq_ack_events(struct av_cq *cq, unsigned count);

struct av_cq *av_cq_create(struct av_context *context, const struct av_cq_attr *attr);
int av_cq_resize(struct av_cq *cq, int entries);
int av_cq_destroy(struct av_cq *cq);
int av_cq_arm(struct av_cq *cq, bool solicited_only);

/* How many entries were taken, or a negative errno. The first fits ibv_context_ops.poll_cq. */
int av_cq_poll(struct ibv_cq *cq, int count, struct ibv_wc *wc);
int av_cq_poll_entries(struct av_cq *cq, int count, struct av_cqe *entries);

/* All that a poll does but take entries: it drives the links. For a CQ with a sink. */
void av_cq_progress(struct av_cq *cq);

/* Adds an entry; the second with the CQ's lock held. */
void av_cq_push(struct av_cq *cq, const struct av_cqe *cqe);
void av_cq_push_locked(struct av_cq *cq, const struct av_cqe *cqe);
