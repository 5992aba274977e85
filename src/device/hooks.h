/* Where the device tells its diagnostics what happens: explanations, --check, --fault, counters. */
#pragma once

#include "device/qp.h"

/* Called by av_device_start. Returns 0, or an errno after one line on stderr. */
int av_watch_start(void);

/* Trouble. These are always called, are never on the fast path, and take no lock of the device. */

struct av_incident {
	enum {
		AV_REQUEST_FAILED,   /* an error completion on the send queue */
		AV_REQUEST_DROPPED,  /* it will complete well, but had no effect */
		AV_REQUEST_WAITING,  /* for a second now, and nothing limits the wait */
		AV_REQUEST_DOUBTFUL, /* it works here, but not on every adapter */
		AV_RESPONDER_FAILED, /* wr is NULL; wr_id is the failed receive's, if has_receive */
		AV_RESPONDER_DROPPED, /* wr is NULL */
	} kind;
	struct av_qp *qp;
	const struct ibv_send_wr *wr;
	const void *site;
	const struct av_cause *cause;
	bool has_receive;
	uint64_t wr_id;
};

/* The other end's arena, if it is on this host, can be found from its queue number. */
void av_watch_incident(const struct av_incident *incident);
/* Optional, for an API that builds its own requests: lines that describe the QP's oldest one. */
extern void (*av_watch_describe_request)(struct av_qp *qp, char *text, size_t size);
/* The program did not ask for the error state if after_failure. */
void av_watch_flushed(struct av_qp *qp, unsigned sends, unsigned receives, bool after_failure);
/* With the CQ's lock held; soon after, the second is called on the engine under av_device_lock. */
void av_watch_overrun(struct av_cq *cq);
void av_watch_overrun_settled(struct av_cq *cq, const struct av_cause *cause);
void av_watch_rnr(struct av_qp *qp);
/* With the QP's lock held, just before RESET clears its counts and attributes. */
/* With the QP's lock held: a DCI is about to turn to another port. */
void av_watch_rerouting(struct av_qp *qp);
void av_watch_resetting(struct av_qp *qp);

/* An asynchronous event is about to be queued. object is NULL for a port's or the device's. */
void av_watch_event(const struct av_object *object, const struct ibv_async_event *event);

/* Under av_device_lock, always. leaked: the context is being closed around it. */
void av_watch_created(struct av_object *object);
void av_watch_destroying(struct av_object *object, bool leaked);

/* Everything else is called only while this is set, by an option such as --check. */
extern _Atomic bool av_watching;

/* May return an errno, already reported, to fail the call; call is its libibverbs name. */
int av_watch_call(const char *call);
/* The same if the pointer leads into an object that has been destroyed. */
int av_watch_argument(const char *call, const void *pointer);
/* Whether it takes over the block that holds a destroyed object. Its generation then says so. */
bool av_watch_keeps(struct av_object *object, void *block);
/* The program has asked for the device's limits; for a QP of these sizes, or an SRQ's receives. */
void av_watch_queried(const void *site);
void av_watch_sizes(const struct av_object *object, const struct ibv_qp_cap *asked,
		    uint32_t header_bytes);
/* A request from another host is about to use our memory. */
void av_watch_serving(const struct av_key_use *use);
/* With the QP's lock held. */
void av_watch_modified(struct av_qp *qp, enum ibv_qp_state from);
/* A request is about to be posted, and its buffers have been copied inline. */
void av_watch_inlined(struct av_qp *qp, const struct ibv_send_wr *wr, const void *site);
/* The request has count qp->sq.posted. The callee may set its deferred_error and its schedule. */
void av_watch_posting(struct av_qp *qp, struct av_wqe *wqe);

/* The pointers last for the call. */
struct av_request_event {
	enum av_moment moment;
	uint32_t
		count; /* of the request in its send queue; from AV_TAKES_EFFECT on, sq.completed */
	struct av_qp *qp;
	const struct av_wqe *wqe;
	const struct av_cause *cause; /* NULL unless it has failed or is flushed */
};

/* With the QP's lock held, once for each moment of each request. */
void av_watch_moment(const struct av_request_event *event);
/* Likewise, for a step of a request that --chaos has held or taken apart. name is a constant. */
void av_watch_step(struct av_qp *qp, uint32_t count, const char *name);

/* With the receive queue's lock held. owner is the QP or the SRQ. */
void av_watch_receive_posted(struct av_object *owner, const struct ibv_recv_wr *wr,
			     const void *site);
/* With the receive CQ's lock held: the QP's next receive to complete is this datagram's. */
void av_watch_datagram(struct av_qp *qp, uint32_t source_qp, uint32_t psn);
/* With the CQ's lock held. The first may set cqe->held, if the CQ has no sink. */
void av_watch_pushed(struct av_cq *cq, struct av_cqe *cqe);
void av_watch_polled(struct av_cq *cq, const struct av_cqe *cqe);
/* The CQ fires as it is armed, for an entry that it holds already. */
void av_watch_fired_at_arming(struct av_cq *cq);
/* No lock is held. The program is about to wait in av_channel_get_event, or has done so. */
void av_watch_sleeping(struct av_channel *channel);
void av_watch_woke(struct av_channel *channel, struct av_cq *cq); /* cq is NULL on failure */
