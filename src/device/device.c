/* Starting the device in a process, its contexts, and the lists of objects. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "device/dependents.h"
#include "device/hooks.h"
#include "device/object.h"
#include "device/outages.h"
#include "diag/held.h"
#include "os/event_queue.h"
#include "os/yield.h"

pthread_mutex_t av_device_lock = PTHREAD_MUTEX_INITIALIZER;
struct av_list av_objects[AV_OBJECT_KINDS];
struct av_list av_contexts;

const struct av_link *av_links[AV_MAX_LINKS];
unsigned av_link_count;
void (*av_link_poll)(void);

static const char *const kind_names[AV_OBJECT_KINDS] = {
	"protection domain", "memory region",      "memory window", "CQ", "SRQ", "QP",
	"address handle",    "completion channel", "XRC domain",
};

static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t deciding = PTHREAD_MUTEX_INITIALIZER; /* whether to start over */
static _Atomic bool started;
static _Atomic unsigned object_counts[AV_OBJECT_KINDS];
static AV_THREAD_LOCAL bool closing_context, starting_over;

static void empty_lists(void)
{
	for (unsigned kind = 0; kind < AV_OBJECT_KINDS; kind++) {
		av_list_init(&av_objects[kind]);
		av_store(&object_counts[kind], 0);
	}
	av_list_init(&av_contexts);
}

__attribute__((constructor)) static void begin_with_empty_lists(void)
{
	if (!av_contexts.next)
		empty_lists();
}

static void in_child(void)
{
	av_store(&started, false);
	empty_lists();
	av_trouble_forget();
	pthread_mutex_init(&av_device_lock, NULL);
	if (!starting_over) /* which runs this handler with that lock held */
		pthread_mutex_init(&deciding, NULL);
	pthread_mutex_init(&start_lock, NULL);
}

/* The topology comes first, so that the fork handler never has to read it. */
static void lock_start(void)
{
	static const struct av_fork_handlers handlers = {.child = in_child};

	av_topology_init();
	av_on_fork(AV_FORK_DEVICE, &handlers);
	pthread_mutex_lock(&start_lock);
}

void av_link_install(const struct av_link *link, bool network)
{
	bool known = false;

	lock_start();
	for (unsigned i = 0; i < av_link_count; i++)
		known |= av_links[i] == link;
	/* Other threads read all this without the lock, so it is written only once. */
	if (!known && av_link_count < AV_MAX_LINKS) {
		av_links[av_link_count++] = link;
		av_each_device(device)
			*(network ? &device->network_link : &device->local_link) = link;
		if (link->poll)
			av_link_poll = link->poll;
	}
	pthread_mutex_unlock(&start_lock);
}

static int start_layers(void)
{
	static int (*const steps[])(void) = {
		av_topology_init, av_fabric_join, av_memory_start,  av_keys_start,
		av_records_start, av_watch_start, av_outages_start,
	};
	int error = 0;

	begin_with_empty_lists();
	for (size_t i = 0; !error && i < AV_COUNT(steps); i++)
		error = steps[i]();
	for (unsigned i = 0; !error && i < av_link_count; i++)
		error = av_links[i]->start();
	if (!error)
		av_yield_start(av_fabric_map_table("pollers", AV_YIELD_TABLE_BYTES),
			       av_fabric_self());
	return error;
}

int av_device_start(void)
{
	if (av_acquire(&started))
		return 0;
	lock_start();
	int error = av_load(&started) ? 0 : start_layers();

	av_release(&started, !error);
	pthread_mutex_unlock(&start_lock);
	return error;
}

/* Also for a context that a forked child goes on using: its old descriptor is the parent's. */
static int enlist_context(struct av_context *context)
{
	struct av_event_queue *events = av_async_queue_create();

	if (!events)
		return errno;
	av_event_queue_destroy(context->events);
	context->events = events;
	context->verbs.context.async_fd = av_event_queue_fd(events);
	context->generation = av_fork_generation;
	av_list_append(&av_contexts, &context->node);
	return 0;
}

/* A program that has closed the device may close our descriptors too. */
static void start_over_if_lost(void)
{
	if (!av_fabric_lost())
		return;
	pthread_mutex_lock(&deciding);
	pthread_mutex_lock(&av_device_lock);
	bool unused = av_list_empty(&av_contexts);

	pthread_mutex_unlock(&av_device_lock);
	if (unused && av_fabric_lost()) {
		av_engine_retire();
		starting_over = true;
		av_start_over();
		starting_over = false;
	}
	pthread_mutex_unlock(&deciding);
}

struct av_context *av_context_open(struct av_device *device)
{
	av_forget_probe();
	start_over_if_lost();

	int error = av_device_start();

	av_outages_follow();

	struct av_context *context = error ? NULL : calloc(1, sizeof(*context));

	if (context) {
		context->device = device;
		context->verbs.context.num_comp_vectors = AV_COMP_VECTORS;
		pthread_mutex_lock(&av_device_lock);
		error = device->ports->down & AV_DOWN_REMOVED ? ENODEV : enlist_context(context);
		pthread_mutex_unlock(&av_device_lock);
		if (!error)
			return context;
		free(context);
	}
	errno = error ? error : ENOMEM;
	return NULL;
}

static int destroy_leftover(struct av_object *object)
{
	av_store(&object->unacknowledged, 0);
	switch (object->kind) {
	case AV_QP:
		av_qp_leave_groups(av_container(object, struct av_qp, object));
		return av_qp_destroy(av_container(object, struct av_qp, object));
	case AV_SRQ:
		return av_srq_destroy(av_container(object, struct av_srq, object));
	case AV_AH:
		return av_ah_destroy(av_container(object, struct av_ah, object));
	case AV_MW:
		return av_mw_destroy(av_container(object, struct av_mw, object));
	case AV_MR:
		return av_mr_destroy(av_container(object, struct av_mr, object));
	case AV_CQ:
		av_store(&av_container(object, struct av_cq, object)->unacknowledged, 0);
		return av_cq_destroy(av_container(object, struct av_cq, object));
	case AV_XRCD:
		return av_xrcd_close(av_container(object, struct av_xrcd, object));
	default:
		return av_pd_destroy(av_container(object, struct av_pd, object));
	}
}

/* The newest first, so that a parent domain goes before its PD. */
static struct av_object *newest_leftover(struct av_context *context, enum av_object_kind kind)
{
	struct av_list *head = &av_objects[kind];
	struct av_object *found = NULL;

	pthread_mutex_lock(&av_device_lock);
	for (struct av_list *node = head->prev; node != head && !found; node = node->prev) {
		struct av_object *object = av_container(node, struct av_object, node);

		if (object->context == context && !object->users)
			found = object;
	}
	pthread_mutex_unlock(&av_device_lock);
	return found;
}

void av_context_close(struct av_context *context)
{
	static const enum av_object_kind order[] = {AV_QP, AV_SRQ, AV_AH,   AV_MW,
						    AV_MR, AV_CQ,  AV_XRCD, AV_PD};

	if (context->generation != av_fork_generation)
		return;
	closing_context = true;
	for (size_t i = 0; i < AV_COUNT(order); i++) {
		struct av_object *object;

		while ((object = newest_leftover(context, order[i])) && !destroy_leftover(object))
			;
	}
	closing_context = false;
	av_qp_reap_orphans(context);

	pthread_mutex_lock(&av_device_lock);
	av_list_remove(&context->node);
	pthread_mutex_unlock(&av_device_lock);
	av_event_queue_destroy(context->events);
	free(context);
}

int av_begin_call(const char *call, struct av_context *context)
{
	int error = av_device_start();

	av_forget_probe();
	if (!error && context->generation != av_fork_generation) {
		pthread_mutex_lock(&av_device_lock);
		error = context->generation == av_fork_generation ? 0 : enlist_context(context);
		pthread_mutex_unlock(&av_device_lock);
	}
	if (!error && av_load(&context->removed))
		error = av_fail_call(call, NULL, DEVICE_REMOVED, context->device->index);
	if (!error && av_load(&context->device->failed))
		error = av_fail_call(call, NULL, DEVICE_FATAL, 0);
	if (!error && av_load(&av_watching))
		error = av_watch_call(call);
	if (error)
		errno = error;
	return error;
}

int av_check_own(const char *call, const struct av_object *object)
{
	if (unlikely(object->generation == AV_DESTROYED))
		return av_watch_argument(call, object) ?: (errno = EINVAL);
	return av_inherited(object) ? av_fail_call(call, kind_names[object->kind], INHERITED, 0)
				    : 0;
}

int av_check_same_device(const char *call, const struct av_context *context,
			 const struct av_object *object)
{
	unsigned theirs = object->context->device->index, ours = context->device->index;

	return theirs == ours
		       ? 0
		       : av_fail_call(call, kind_names[object->kind], OTHER_DEVICE, theirs, ours);
}

int av_check_usable(const char *call, const struct av_context *context,
		    const struct av_object *object)
{
	return av_check_own(call, object) ?: av_check_same_device(call, context, object);
}

void *av_object_allocate(const char *call, enum av_object_kind kind, size_t size, size_t alignment,
			 unsigned limit)
{
	void *memory =
		av_load(&object_counts[kind]) < limit ? aligned_alloc(alignment, size) : NULL;

	if (!memory) {
		av_fail_call(call, kind_names[kind], EXHAUSTED, limit);
		return NULL;
	}
	return memset(memory, 0, size);
}

int av_object_check_unused(const char *call, const struct av_object *object)
{
	return object->users ? av_refuse_in_use(call, kind_names[object->kind], object, NULL) : 0;
}

void av_object_add(struct av_object *object, enum av_object_kind kind, struct av_context *context)
{
	/* A QP or an SRQ has its kind already, and other threads may be reading it. */
	if (object->kind != kind)
		object->kind = kind;
	object->generation = av_fork_generation;
	object->context = context;
	object->site = av_call_site;
	av_list_append(&av_objects[kind], &object->node);
	atomic_fetch_add(&object_counts[kind], 1);
	av_watch_created(object);
}

void av_object_remove(struct av_object *object)
{
	av_watch_destroying(object, closing_context);
	av_list_remove(&object->node);
	atomic_fetch_sub(&object_counts[object->kind], 1);
}

void av_object_free(struct av_object *object, void *block)
{
	if (!av_load(&av_watching) || !object->context || !av_watch_keeps(object, block))
		free(block);
}
