/*
 * The device: its limits, its contexts and their asynchronous events.
 *
 * Throughout device/, objects begin with their libibverbs structure, which the device fills in.
 * A constructor returns NULL with errno; another call returns 0 or an errno. Both have reported the
 * cause by then. Locks are taken in this order: av_device_lock, QP, CQ, receive queue.
 */
#pragma once

#include <infiniband/verbs.h>
#include <pthread.h>

#include "diag/report.h"
#include "os/fork.h"
#include "os/list.h"
#include "topology/ports.h"

enum av_limits {
	AV_MAX_QPS = 1 << 20,
	AV_MAX_CQS = 1 << 20,
	AV_MAX_SRQS = 1 << 20,
	AV_MAX_KEYS = (1 << 20) - 1,
	AV_MAX_REGIONS = 1000000, /* or windows; a few keys are never handed out */
	AV_MAX_PDS = 1 << 23,
	AV_MAX_AHS = INT32_MAX,
	AV_MAX_WR = 1 << 15,
	AV_MAX_SRQ_WR = (1 << 15) - 1,
	AV_MAX_CQE = (1 << 22) - 1,
	AV_MAX_SGE = 32,
	AV_MAX_INLINE = 1020,
	AV_MAX_RD_ATOMIC = 16,
	AV_MAX_MESSAGE = 1 << 30,
	AV_MAX_MULTICAST_GROUPS = 4096,
	AV_MAX_MULTICAST_QPS = 256, /* in one group */
	AV_MAX_DEVICE_MEMORY = 1 << 20,
	AV_COMP_VECTORS = 4,
	AV_GRH_BYTES = 40,
};

struct av_object;

struct av_context {
	struct av_device *device;
	uint32_t generation;
	_Atomic bool removed; /* its device was, and it stays so when the device returns */
	struct av_list node;
	struct av_event_queue *events;
	void *provider; /* the API's own state */
	/* Optional. True takes the event out of the ordinary queue. object is NULL for a port's. */
	bool (*divert_event)(struct av_context *context, struct av_object *object,
			     const struct ibv_async_event *event);
	uint64_t newer_ops[32]; /* verbs_context grows downwards in later headers */
	struct verbs_context verbs;
};

enum av_object_kind {
	AV_PD,
	AV_MR,
	AV_MW,
	AV_CQ,
	AV_SRQ,
	AV_QP,
	AV_AH,
	AV_CHANNEL,
	AV_XRCD,
	AV_OBJECT_KINDS
};

/* No process has this generation. */
#define AV_DESTROYED UINT32_MAX

/* What every object has. */
struct av_object {
	enum av_object_kind kind;
	uint32_t generation; /* av_fork_generation at its birth */
	struct av_context *context;
	struct av_list node;             /* in av_objects[kind] */
	unsigned users;                  /* objects that depend on it; under av_device_lock */
	_Atomic unsigned unacknowledged; /* asynchronous events that the program holds */
	const void *site;                /* where the program made it */
	void *provider;                  /* the API's own state */
	void *watch;                     /* diag/watch/'s own state */
};

/* Guards the lists, and the relations between objects. */
extern pthread_mutex_t av_device_lock;
extern struct av_list av_objects[AV_OBJECT_KINDS];

static inline struct av_context *av_context(struct ibv_context *context)
{
	return av_container(context, struct av_context, verbs.context);
}

static inline struct av_device *av_device_of(struct ibv_context *context)
{
	return av_context(context)->device;
}

static inline bool av_inherited(const struct av_object *object)
{
	return object->generation != av_fork_generation;
}

/*
 * Joins the fabric and starts the links. Constructors call it, so that it also happens after fork.
 */
int av_device_start(void);

/* Sets async_fd and num_comp_vectors; the API fills in the rest of verbs. See also link/links.h. */
struct av_context *av_context_open(struct av_device *device);
/* Destroys what is left in the context, as the kernel does. */
void av_context_close(struct av_context *context);

/* As ibv_get_async_event and ibv_ack_async_event. */
int av_async_event_get(struct av_context *context, struct ibv_async_event *event);
void av_async_event_ack(const struct ibv_async_event *event);
void av_raise_event(struct av_object *object, enum ibv_event_type type);

/* These two take no lock. The engine then raises hardware's events. */
void av_port_set_down(struct av_port *port, enum av_down_reason reason, bool down);
void av_device_fail(struct av_device *device);
/* Raises an event in each context of the device. port is 0 for none. Under av_device_lock. */
void av_raise_device_event(const struct av_device *device, enum ibv_event_type type, unsigned port);
void av_raise_context_event(struct av_context *context, enum ibv_event_type type, unsigned port);
