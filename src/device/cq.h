/* Completion queues and completion channels. */
#pragma once

#include "device/keys.h"
#include "device/moderation.h"
#include "os/engine.h"
#include "os/wakeup.h"

struct av_cq;

struct av_cqe {
	struct ibv_wc wc;          /* opcode is valid for failures too */
	_Atomic uint32_t *retired; /* the queue counter that polling this entry advances, or NULL */
	uint32_t retired_value;
	bool solicited;
	bool held;          /* it cannot be polled, and raises no event, until av_cq_release */
	uint8_t wr_opcode;  /* of a send queue's entry */
	uint64_t timestamp; /* av_now(), if the CQ asked for it */
};

struct av_channel {
	struct ibv_comp_channel ibv;
	struct av_object object;
	int fd;
	struct av_wakeup wakeup; /* a copy of fd, for our own signals */
	bool copied;
	struct av_timer repair;
	_Atomic unsigned postponed; /* signals that other threads have yet to send */

	AV_OWN_LINE struct av_lock lock; /* guards the rest */
	struct av_list events;           /* CQs that are known to have fired, the oldest first */
	struct av_scanned_cq *scanned;   /* the CQs that senders may fire */
	unsigned scanned_count;
	uint64_t scanned_at;
	unsigned readers;     /* threads in av_channel_get_event */
	unsigned surplus;     /* signals whose events were withdrawn */
	uint64_t unsignalled; /* fired_at of the event that had no signal at the last look */
};

/* For an API that keeps the entries in a ring of its own. All run under the CQ's lock. */
struct av_cq_sink {
	bool (*store)(struct av_cq *cq, const struct av_cqe *cqe); /* false: overrun */
	void (*notify)(struct av_cq *cq); /* optional: in place of the channel's event */
	void (*purge)(struct av_cq *cq, uint32_t qp_number); /* optional */
	/* Optional: the unpolled entry that has this many before it, or NULL. */
	const struct av_cqe *(*unpolled)(struct av_cq *cq, uint32_t age);
};

/* Where a link leaves completions for a CQ to collect. It joins the CQ's list under its lock. */
struct av_cq_source {
	bool (*pending)(struct av_cq_source *source); /* collect may find something; no lock held */
	void (*collect)(struct av_cq_source *source); /* under the CQ's lock */
	void (*destroy)(struct av_cq_source *source); /* with the CQ */
	struct av_cq_source *next;
};

struct av_cq {
	union {
		struct ibv_cq ibv; /* handle is the CQ number, which is never 0 */
		struct ibv_cq_ex ex;
		char room[sizeof(struct ibv_cq_ex) + 64];
	};
	AV_OWN_LINE struct av_lock lock;
	_Atomic uint32_t count;
	uint32_t head, mask;
	struct av_cqe *ring;
	struct av_cq_record *record;
	const struct av_cq_sink *sink;
	bool timestamps, ignore_overrun, overrun, overrun_settled;
	bool unattended;      /* what is being collected will stay in the ring */
	enum av_arm armed;    /* as the program asked; a sender may have fired since */
	uint64_t since_event; /* entries added since it last fired */
	struct av_cq_source *_Atomic sources;
	_Atomic unsigned stalled_count;
	struct av_local_cache placing;   /* for payloads that are placed under the lock */
	struct av_list stalled;          /* QPs whose oldest request is waiting */
	_Atomic unsigned unacknowledged; /* completion events that the program holds */
	uint64_t published, armings; /* record->armed as we last knew it, and a count of changes */
	bool scanned;                /* by its channel */
	bool owner_fires;            /* senders must not, even so */
	_Atomic bool event_waiting;  /* from the channel's queue until av_cq_event_taken */
	struct av_list event_node;   /* this and the next under the channel's lock */
	uint64_t fired_at;
	struct av_moderation moderation;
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
/* Gives the requests that are on their way to an entry the time that they would have had on
 * hardware. */
void av_cq_linger(struct av_cq *cq);
int av_cq_destroy(struct av_cq *cq);
int av_cq_arm(struct av_cq *cq, bool solicited_only);
/* Under the CQ's lock. */
bool av_cq_is_armed(const struct av_cq *cq);
/* Under the CQ's lock: the entry that a poll would give after this many others, or NULL. */
const struct av_cqe *av_cq_unpolled(struct av_cq *cq, uint32_t age);
/*
 * Between these two, this thread's signals to channels wait. A program that woke at once could take
 * the thread's CPU, only to find the CQ and the QP locked.
 */
void av_postpone_signals(void);
void av_send_postponed_signals(void);
/* The eventfd that a sender signals after firing the CQ, or -1 if none may. */
int av_channel_descriptor_for_senders(const struct av_cq *cq);

/* How many entries were taken, or a negative errno. The first fits ibv_context_ops.poll_cq. */
int av_cq_poll(struct ibv_cq *cq, int count, struct ibv_wc *wc);
int av_cq_poll_entries(struct av_cq *cq, int count, struct av_cqe *entries);

/* All that a poll does but take entries: it drives the links. For a CQ with a sink. */
void av_cq_progress(struct av_cq *cq);

/* Takes the lock, and collects for a program that is not polling. */
void av_cq_collect_unattended(struct av_cq *cq);

/* Under the CQ's lock: adds an entry. */
void av_cq_push_locked(struct av_cq *cq, const struct av_cqe *cqe);

/*
 * Under the CQ's lock: lets held entries arrive up to that timestamp. Gives the next, or AV_NEVER.
 */
uint64_t av_cq_release(struct av_cq *cq, uint64_t now);

/* Under the CQ's lock: if it is armed, disarms it and raises its event. */
void av_cq_fire_locked(struct av_cq *cq);

/*
 * Under the CQ's lock: the place of the next entry, for the caller to fill in and commit. It is
 * spare whenever the entry needs more than storing.
 */
AV_INLINE struct av_cqe *av_cq_reserve(struct av_cq *cq, struct av_cqe *spare, bool watching)
{
	uint32_t count = av_load(&cq->count);

	if (unlikely(count > cq->mask || cq->sink || cq->armed || cq->timestamps || cq->overrun ||
		     watching))
		return spare;
	av_store(&cq->count, count + 1);
	cq->since_event++;
	return &cq->ring[(cq->head + count) & cq->mask];
}

AV_INLINE void av_cq_commit(struct av_cq *cq, const struct av_cqe *cqe, const struct av_cqe *spare)
{
	if (unlikely(cqe == spare))
		av_cq_push_locked(cq, cqe);
}
