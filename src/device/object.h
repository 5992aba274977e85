/* For device/ alone: the bookkeeping that all objects share, and the installed links. */
#pragma once

#include "device/link.h"

#define AV_MAX_LINKS 2

extern const struct av_link *av_links[AV_MAX_LINKS];
extern unsigned av_link_count;
/* The poll of the one link that has any. */
extern void (*av_link_poll)(void);

/*
 * What each constructor, and each call that changes an object, begins with. Returns 0 or an errno.
 */
int av_begin_call(const char *call, struct av_context *context);
/* Reports and returns EINVAL for an object that a forked child must not use; else 0. */
int av_check_own(const char *call, const struct av_object *object);
/* The same for an object of another device than the context's; and both checks. */
int av_check_same_device(const char *call, const struct av_context *context,
			 const struct av_object *object);
int av_check_usable(const char *call, const struct av_context *context,
		    const struct av_object *object);

/* A zeroed object of the type. NULL after reporting, also when limit objects exist. */
#define av_object_new(call, kind, type, limit) \
	((type *)av_object_allocate(call, kind, sizeof(type), _Alignof(type), limit))
void *av_object_allocate(const char *call, enum av_object_kind kind, size_t size, size_t alignment,
			 unsigned limit);

/* These three need av_device_lock. The first reports and returns EBUSY if the object has users. */
int av_object_check_unused(const char *call, const struct av_object *object);
void av_object_add(struct av_object *object, enum av_object_kind kind, struct av_context *context);
void av_object_remove(struct av_object *object);
/* Frees the block that holds an object, whether it was removed or never added. */
void av_object_free(struct av_object *object, void *block);

/* Drops the object's waiting events, and waits until the program has acknowledged those it took. */
void av_object_await_events(const char *call, struct av_object *object);
void av_await_acknowledgements(const char *call, _Atomic unsigned *outstanding);
void av_acknowledge(_Atomic unsigned *outstanding, unsigned count);
struct av_event_queue *av_async_queue_create(void);

/* Has the engine deal with overruns, ports and a fatal error, whatever locks the caller holds. */
void av_trouble_schedule(void);
void av_trouble_forget(void);
extern struct av_list av_contexts;

/* Frees the XRC targets whose last handle has gone, or with a context all of its own. */
void av_qp_reap_orphans(struct av_context *closing);
void av_qp_leave_groups(struct av_qp *qp);
/* Under av_device_lock. */
void av_qp_keep_orphan(struct av_qp *qp);
/* What av_qp_destroy, av_qp_query and av_qp_modify do for a handle from av_qp_open. */
int av_qp_close_handle(struct av_qp *handle);
int av_qp_query_handle(struct av_qp *handle, struct ibv_qp_attr *attr);
int av_qp_modify_handle(struct av_qp *handle, const struct ibv_qp_attr *attr, int mask);
/* Frees a QP that is no longer in the list of objects. */
void av_qp_dismantle(struct av_qp *qp);
/* Under the QP's lock. The published state is the caller's to change. */
void av_qp_set_state(struct av_qp *qp, enum ibv_qp_state state);
/* Takes the QP's lock, and moves it to RESET from any state. */
void av_qp_reset(struct av_qp *qp);
/* Gives a request that is already on its way the time that it would have had on hardware. */
void av_qp_linger(struct av_qp *qp);

/* Under the CQ's lock: drops the entries of a QP, or of an XRC SRQ, that is reset or destroyed. */
void av_cq_purge(struct av_cq *cq, uint32_t qp_number);
void av_cq_collect(struct av_cq *cq);
/* Collects for every CQ, with none of their locks held. */
void av_collect_all(void);

/* Whoever collects arrivals reads their queue under the CQ's lock alone. cq may be NULL. */
static inline void av_show_to_collectors(struct av_cq *cq)
{
	if (cq) {
		av_lock(&cq->lock);
		av_unlock(&cq->lock);
	}
}

/* Under av_device_lock. */
void av_channel_add(struct av_channel *channel, struct av_cq *cq);
void av_channel_forget(struct av_cq *cq);
/* Under the CQ's lock, after it has fired: by our hand, and by a sender's. */
void av_channel_notify(struct av_cq *cq);
void av_channel_expect_signal(struct av_cq *cq);
/* The program has taken the CQ's event. No lock is held. */
void av_cq_event_taken(struct av_cq *cq);
