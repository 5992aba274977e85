/* Completion queues: their ring, and polling. */
#include <errno.h>
#include <stdlib.h>

#include "device/chaos/chaos.h"
#include "device/hooks.h"
#include "device/object.h"
#include "device/wc.h"
#include "os/clock.h"
#include "os/yield.h"

/* As on a ConnectX, the ring is a power of two, and the size that is reported is one less. */
static uint32_t ring_size(int entries)
{
	return av_power_of_two((uint32_t)entries + 1);
}

static int check_size(const char *call, int entries)
{
	if (entries < 1)
		return av_fail_call(call, "cqe", BAD_ARGUMENT, (uint64_t)entries);
	if (entries > AV_MAX_CQE)
		return av_fail_call(call, "cqe", OVER_LIMIT, (uint64_t)entries, AV_MAX_CQE);
	return 0;
}

static void set_size(struct av_cq *cq, uint32_t size)
{
	cq->mask = size - 1;
	cq->ibv.cqe = (int)cq->mask;
	av_store(&cq->record->capacity, cq->ignore_overrun ? UINT32_MAX : size);
}

static int check_attr(const char *call, struct av_context *context, const struct av_cq_attr *attr)
{
	int error = av_begin_call(call, context);

	if (!error)
		error = check_size(call, attr->entries);
	if (!error && (attr->comp_vector < 0 || attr->comp_vector >= AV_COMP_VECTORS))
		error = av_fail_call(call, "comp_vector", OVER_LIMIT, (uint64_t)attr->comp_vector,
				     AV_COMP_VECTORS - 1);
	if (!error && attr->channel)
		error = av_check_usable(call, context, &attr->channel->object);
	return error;
}

struct av_cq *av_cq_create(struct av_context *context, const struct av_cq_attr *attr)
{
	static const char call[] = "ibv_create_cq";
	static uint32_t last_number;

	if (check_attr(call, context, attr))
		return NULL;
	struct av_cq *cq = av_object_new(call, AV_CQ, struct av_cq, AV_MAX_CQS);

	if (!cq)
		return NULL;
	cq->ring = malloc((attr->sink ? 1 : ring_size(attr->entries)) * sizeof(*cq->ring));
	cq->record = cq->ring ? av_arena_alloc(sizeof(*cq->record)) : NULL;
	if (!cq->record) {
		free(cq->ring);
		free(cq);
		av_fail_call(call, "CQ", EXHAUSTED, AV_MAX_CQS);
		return NULL;
	}
	cq->ibv.context = &context->verbs.context;
	cq->ibv.channel = attr->channel ? &attr->channel->ibv : NULL;
	cq->ibv.cq_context = attr->cq_context;
	cq->sink = attr->sink;
	cq->ignore_overrun = attr->ignore_overrun;
	cq->timestamps = cq->record->timestamps = attr->timestamps;
	cq->record->wakeable = attr->channel || (attr->sink && attr->sink->notify);
	cq->object.provider = attr->provider;
	set_size(cq, ring_size(attr->entries));
	av_list_init(&cq->stalled);

	pthread_mutex_lock(&av_device_lock);
	cq->ibv.handle = cq->record->number = last_number = last_number % AV_NUMBER_MASK + 1;
	if (attr->channel)
		av_channel_add(attr->channel, cq);
	av_object_add(&cq->object, AV_CQ, context);
	pthread_mutex_unlock(&av_device_lock);
	return cq;
}

static struct av_cqe *entry_at(struct av_cq *cq, uint32_t age)
{
	return &cq->ring[(cq->head + age) & cq->mask];
}

AV_INLINE bool is_pending(struct av_cq *cq)
{
	struct av_cq_source *source = av_acquire(&cq->sources);

	while (source && !source->pending(source))
		source = source->next;
	return source;
}

void av_cq_collect(struct av_cq *cq)
{
	for (struct av_cq_source *source = av_load(&cq->sources); source; source = source->next)
		source->collect(source);
}

void av_collect_all(void)
{
	for (unsigned i = 0; i < av_link_count; i++)
		if (av_links[i]->collect_all)
			av_links[i]->collect_all();
}

int av_cq_resize(struct av_cq *cq, int entries)
{
	static const char call[] = "ibv_resize_cq";

	if (av_check_own(call, &cq->object) || av_begin_call(call, cq->object.context) ||
	    check_size(call, entries))
		return errno;
	uint32_t size = ring_size(entries);
	struct av_cqe *ring = malloc((cq->sink ? 1 : size) * sizeof(*ring)), *unused = ring;

	if (!ring)
		return av_fail_call(call, "CQ", EXHAUSTED, AV_MAX_CQE);
	av_lock(&cq->lock);
	av_cq_collect(cq);
	uint32_t count = av_load(&cq->count);

	if (count < size) {
		for (uint32_t age = 0; age < count; age++)
			ring[age] = *entry_at(cq, age);
		unused = cq->ring;
		cq->ring = ring;
		cq->head = 0;
		set_size(cq, size);
	}
	av_unlock(&cq->lock);
	free(unused);
	return count < size ? 0
			    : av_fail_call(call, "unpolled entries", OVER_LIMIT, count, size - 1);
}

int av_cq_destroy(struct av_cq *cq)
{
	static const char call[] = "ibv_destroy_cq";

	if (av_inherited(&cq->object))
		return 0;
	pthread_mutex_lock(&av_device_lock);
	int error = av_object_check_unused(call, &cq->object);

	if (!error)
		av_object_remove(&cq->object);
	pthread_mutex_unlock(&av_device_lock);
	if (error)
		return error;
	av_moderation_end(&cq->moderation);
	av_channel_forget(cq);
	for (struct av_cq_source *source = av_acquire(&cq->sources), *next; source; source = next) {
		next = source->next;
		source->destroy(source);
	}
	av_object_await_events(call, &cq->object);
	av_retire(cq->record, sizeof(*cq->record));
	free(cq->ring);
	av_object_free(&cq->object, cq);
	return 0;
}

static bool store(struct av_cq *cq, const struct av_cqe *cqe)
{
	if (cq->sink)
		return cq->sink->store(cq, cqe);
	if (av_load(&cq->count) > cq->mask) {
		if (!cq->ignore_overrun)
			return false;
		cq->head++;
		av_add(&cq->count, -1U);
	}
	*entry_at(cq, av_load(&cq->count)) = *cqe;
	av_add(&cq->count, 1);
	return true;
}

static void announce(struct av_cq *cq, const struct av_cqe *cqe)
{
	cq->since_event++;
	if (cq->armed == AV_ARMED_ANY || cqe->solicited || cqe->wc.status)
		av_cq_trigger(cq);
}

uint64_t av_cq_release(struct av_cq *cq, uint64_t now)
{
	for (uint32_t age = 0; age < av_load(&cq->count); age++) {
		struct av_cqe *cqe = entry_at(cq, age);

		if (!cqe->held)
			continue;
		if (cqe->timestamp > now)
			return cqe->timestamp;
		cqe->held = false;
		announce(cq, cqe);
	}
	return AV_NEVER;
}

void av_cq_push_locked(struct av_cq *cq, const struct av_cqe *given)
{
	struct av_cqe cqe = *given;

	if (cq->overrun || (unlikely(av_chaos) && av_chaos_keep_entry(cq, given)))
		return;
	if (cq->timestamps && !cqe.timestamp)
		cqe.timestamp = av_now();
	if (av_load(&av_watching)) {
		cqe.held = av_load(&cq->count) && entry_at(cq, av_load(&cq->count) - 1)->held;
		av_watch_pushed(cq, &cqe);
	}
	if (!store(cq, &cqe)) {
		cq->overrun = true;
		av_watch_overrun(cq);
		av_trouble_schedule();
		return;
	}
	if (!cqe.held)
		announce(cq, &cqe);
}

void av_cq_purge(struct av_cq *cq, uint32_t qp_number)
{
	uint32_t kept = 0;

	if (av_chaos)
		av_chaos_push_entries(cq);
	if (cq->sink && cq->sink->purge)
		cq->sink->purge(cq, qp_number);
	for (uint32_t age = 0; age < av_load(&cq->count); age++)
		if (entry_at(cq, age)->wc.qp_num != qp_number)
			*entry_at(cq, kept++) = *entry_at(cq, age);
	av_store(&cq->count, kept);
}

/* Gives one waiting send queue another try, each in its turn. */
static AV_COLD void retry_stalled(struct av_cq *cq)
{
	struct av_qp *qp = NULL;

	av_lock(&cq->lock);
	if (!av_list_empty(&cq->stalled)) {
		struct av_list *node = cq->stalled.next;

		av_list_remove(node);
		av_list_append(&cq->stalled, node);
		/* Only try: a QP's lock comes before a CQ's. Holding it keeps the QP alive. */
		qp = av_container(node, struct av_qp, stalled_node);
		if (!av_trylock(&qp->lock))
			qp = NULL;
	}
	av_unlock(&cq->lock);
	if (qp) {
		av_sq_resume(qp);
		av_unlock(&qp->lock);
	}
}

/*
 * An empty CQ is polled without its lock, which a spinning program would keep from other threads.
 */
AV_INLINE bool has_entries(struct av_cq *cq)
{
	if (av_load(&cq->count))
		return true;
	if (is_pending(cq))
		return true;
	if (av_link_poll)
		av_link_poll();
	if (unlikely(av_load(&cq->stalled_count)))
		retry_stalled(cq);
	return av_load(&cq->count);
}

/* Exactly one of wc and entries is given. */
AV_INLINE void hand_over(const struct av_cqe *cqe, int index, struct ibv_wc *wc,
			 struct av_cqe *entries)
{
	if (cqe->retired)
		av_release(cqe->retired, cqe->retired_value);
	if (wc)
		av_cqe_export(&wc[index], cqe);
	else
		entries[index] = *cqe;
}

static AV_COLD int take_watched(struct av_cq *cq, int wanted, struct ibv_wc *wc,
				struct av_cqe *entries)
{
	int taken = 0;

	if (av_chaos)
		wanted = av_chaos_poll_limit(cq, wanted, av_load(&cq->count));
	for (; taken < wanted && !entry_at(cq, 0)->held; taken++, cq->head++) {
		av_watch_polled(cq, entry_at(cq, 0));
		hand_over(entry_at(cq, 0), taken, wc, entries);
	}
	return taken;
}

AV_INLINE int take(struct av_cq *cq, int wanted, struct ibv_wc *wc, struct av_cqe *entries)
{
	if (unlikely(av_inherited(&cq->object)))
		return -av_check_own("ibv_poll_cq", &cq->object);
	if (!has_entries(cq)) {
		if (wanted)
			av_yield_after_empty_poll();
		return 0;
	}
	av_empty_polls = 0;
	av_lock(&cq->lock);
	if (!av_load(&cq->count) || is_pending(cq))
		av_cq_collect(cq);
	uint32_t count = av_load(&cq->count);
	int taken = AV_MAX(0, AV_MIN(wanted, (int)count));

	if (unlikely(av_load(&av_watching))) {
		taken = take_watched(cq, taken, wc, entries);
	} else {
		/* Copies, or each store to the program's array would have them read again. */
		const struct av_cqe *ring = cq->ring;
		uint32_t head = cq->head, mask = cq->mask;

		for (int i = 0; i < taken; i++)
			hand_over(&ring[head++ & mask], i, wc, entries);
		cq->head = head;
	}
	count -= (uint32_t)taken;
	av_store(&cq->count, count);
	if (!count)
		cq->head = 0; /* a large CQ that is kept empty stays in a few cache lines */
	av_unlock(&cq->lock);
	return taken;
}

int av_cq_poll(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	if (unlikely(!wc))
		return count > 0 ? -EINVAL : av_cq_poll_entries(av_cq(cq), 0, NULL);
	return take(av_cq(cq), count, wc, NULL);
}

int av_cq_poll_entries(struct av_cq *cq, int count, struct av_cqe *entries)
{
	return take(cq, count, NULL, entries);
}

void av_cq_progress(struct av_cq *cq)
{
	take(cq, 0, NULL, NULL);
}
