/* Completion queues: writing their ring, polling it for verbs calls, and arming by doorbell. */
#include "api/mlx5/cq.h"

#include <stdlib.h>

#include "api/mlx5/audit.h"
#include "api/mlx5/bells.h"
#include "api/mlx5/cqe.h"
#include "api/mlx5/devx/devx.h"
#include "device/chaos/chaos.h"
#include "device/hooks.h"
#include "device/wc.h"
#include "os/clock.h"
#include "os/yield.h"

enum {
	INDEX_MASK = 0xffffff,
	CQES_AHEAD = 3,        /* to prefetch: each was last read on the program's core */
	NEVER_ARMED = 1 << 30, /* a bit that no arming has */
	LONGEST_RUN = 32,
	CQE_BYTES = sizeof(struct mlx5_cqe64),
	OP_OWN = offsetof(struct mlx5_cqe64, op_own),
};

/* The fields of a 128-byte entry are in its second half. */
static uint8_t *cqe_at(const struct av_ring *ring, uint32_t index)
{
	return (uint8_t *)av_ring_at(ring, index) + ring->stride - CQE_BYTES;
}

static struct av_cqe *entry_at(const struct av_mlx5_cq *cq, uint32_t index)
{
	return &cq->entries[index & (cq->ring.count - 1)];
}

/* Writes all of a CQE but its last byte, and returns that. */
static uint8_t write_body(const struct av_ring *ring, uint32_t slot, uint32_t index,
			  const uint8_t *cqe)
{
	memcpy(cqe_at(ring, slot), cqe, OP_OWN);
	return (cqe[OP_OWN] & ~MLX5_CQE_OWNER_MASK) | !!(index & ring->count);
}

/* A program polls on the last byte, so that is stored last, and releases the others. */
static void publish(const struct av_ring *ring, uint32_t slot, uint8_t op_own)
{
	__atomic_store_n(&cqe_at(ring, slot)[OP_OWN], op_own, __ATOMIC_RELEASE);
}

static void write_cqe(const struct av_ring *ring, uint32_t slot, uint32_t index, const uint8_t *cqe)
{
	publish(ring, slot, write_body(ring, slot, index, cqe));
}

static void publish_held(struct av_mlx5_cq *cq)
{
	if (cq->holding)
		publish(&cq->ring, cq->held, cq->held_op_own);
	cq->holding = false;
}

/*
 * A program that keeps up spins on the very line that we write next, and each CQE then costs a
 * round trip between the cores. Keeping it waiting at the first of a run leaves the rest to us.
 */
static void write_gathered(struct av_mlx5_cq *cq, uint32_t index, const uint8_t *cqe)
{
	uint8_t op_own = write_body(&cq->ring, index, index, cqe);

	av_prefetch_to_write(cqe_at(&cq->ring, index + CQES_AHEAD));
	if (cq->holding && index - cq->held < LONGEST_RUN) {
		publish(&cq->ring, index, op_own);
		return;
	}
	publish_held(cq);
	cq->holding = true;
	cq->held = index;
	cq->held_op_own = op_own;
}

/* ibv_req_notify_cq names no index, so a poller that missed a held entry would sleep for good. */
void av_mlx5_cq_gather(struct av_mlx5_cq *cq)
{
	if (!cq->collapsed && !cq->device->ibv.channel)
		av_store(&cq->gathering, true);
}

void av_mlx5_cq_release(struct av_mlx5_cq *cq)
{
	if (!av_load(&cq->gathering))
		return;
	av_lock(&cq->device->lock);
	av_store(&cq->gathering, false);
	publish_held(cq);
	av_unlock(&cq->device->lock);
}

/* The record has only 24 bits of the consumer's index. */
static uint32_t read_consumed(const struct av_mlx5_cq *cq, uint32_t produced)
{
	return produced - ((produced - av_record_read(&cq->record[AV_CQ_CONSUMED])) & INDEX_MASK);
}

static bool store(struct av_cq *device, const struct av_cqe *given)
{
	struct av_mlx5_cq *cq = av_mlx5_cq(device);
	uint32_t index = av_load(&cq->produced);
	bool exposed = av_load(&cq->queue.exposed);
	struct av_cqe entry = *given;
	struct mlx5_cqe64 cqe;

	if (exposed && !entry.timestamp)
		entry.timestamp = av_now();
	if (!av_cqe_translate(&entry, exposed, &cqe))
		return true;
	if (!device->ignore_overrun && index - cq->consumed >= cq->ring.count) {
		cq->consumed = read_consumed(cq, index);
		if (index - cq->consumed >= cq->ring.count)
			return false;
	}
	if (cq->entries)
		*entry_at(cq, index) = entry;
	if (entry.solicited || entry.wc.status)
		cq->after_solicited = index + 1;
	av_store(&cq->produced, index + 1);
	if (av_load(&cq->gathering) && !device->armed && cq->ring.count > LONGEST_RUN) {
		write_gathered(cq, index, (const uint8_t *)&cqe);
	} else {
		publish_held(cq);
		write_cqe(&cq->ring, cq->collapsed ? 0 : index, index, (const uint8_t *)&cqe);
	}
	return true;
}

/* Where polling starts: past whatever a CQ that ignores overruns has overwritten. */
static uint32_t oldest_unpolled(const struct av_mlx5_cq *cq)
{
	uint32_t produced = av_load(&cq->produced);

	return produced - AV_MIN(produced - read_consumed(cq, produced), cq->ring.count);
}

/*
 * The entries of other QPs close up towards the newest, since the producer never steps back. In an
 * exposed ring the program does its own cleaning.
 */
static void purge(struct av_cq *device, uint32_t qp_number)
{
	struct av_mlx5_cq *cq = av_mlx5_cq(device);
	uint32_t oldest = oldest_unpolled(cq), kept = av_load(&cq->produced);

	publish_held(cq);
	for (uint32_t index = kept; cq->entries && index-- != oldest;) {
		struct av_cqe *entry = entry_at(cq, index);

		if (entry->wc.qp_num == qp_number) {
			entry->retired = NULL;
		} else if (!cq->queue.exposed && --kept != index) {
			*entry_at(cq, kept) = *entry;
			write_cqe(&cq->ring, kept, kept, cqe_at(&cq->ring, index));
		}
	}
	if (!cq->queue.exposed)
		av_record_write(&cq->record[AV_CQ_CONSUMED], kept & INDEX_MASK);
}

static const struct av_cqe *unpolled(struct av_cq *device, uint32_t age)
{
	struct av_mlx5_cq *cq = av_mlx5_cq(device);
	uint32_t oldest = oldest_unpolled(cq);

	return cq->entries && age < av_load(&cq->produced) - oldest ? entry_at(cq, oldest + age)
								    : NULL;
}

/* Exactly one of wc and entries is given. */
AV_INLINE int take(struct av_cq *device, int wanted, struct ibv_wc *wc, struct av_cqe *entries)
{
	struct av_mlx5_cq *cq = av_mlx5_cq(device);
	bool watching = av_load(&av_watching);
	int taken = 0;

	if (unlikely(av_inherited(&device->object)))
		return av_cq_poll_entries(device, 0, NULL);
	av_cq_progress(device);
	uint32_t index = av_load(&cq->produced);

	if (read_consumed(cq, index) == index) {
		if (wanted)
			av_yield_after_empty_poll();
		return 0;
	}
	av_empty_polls = 0;
	av_lock(&device->lock);
	if (unlikely(watching) && av_chaos)
		wanted = av_chaos_poll_limit(device, wanted,
					     av_load(&cq->produced) - oldest_unpolled(cq));
	for (index = oldest_unpolled(cq); taken < wanted && index != av_load(&cq->produced);
	     taken++, index++) {
		const struct av_cqe *entry = entry_at(cq, index);

		if (unlikely(watching))
			av_watch_polled(device, entry);
		/* Its queue may have been exposed since, and have freed later slots itself. */
		if (entry->retired && (int32_t)(entry->retired_value - av_load(entry->retired)) > 0)
			av_release(entry->retired, entry->retired_value);
		if (wc)
			av_cqe_export(&wc[taken], entry);
		else
			entries[taken] = *entry;
	}
	av_record_write(&cq->record[AV_CQ_CONSUMED], index & INDEX_MASK);
	av_unlock(&device->lock);
	return taken;
}

int av_mlx5_poll_cq(struct ibv_cq *device, int count, struct ibv_wc *wc)
{
	return wc || count <= 0 ? take(av_cq(device), count, wc, NULL) : -EINVAL;
}

int av_mlx5_poll_entries(struct av_cq *device, int count, struct av_cqe *entries)
{
	return take(device, count, NULL, entries);
}

/* An arming names the consumer's index, and entries from there on fire it at once. */
static void arm(struct av_mlx5_cq *cq, uint32_t arming)
{
	bool solicited_only = arming & MLX5_CQ_DB_REQ_NOT_SOL;

	av_cq_arm(cq->device, solicited_only);
	av_lock(&cq->device->lock);
	uint32_t produced = av_load(&cq->produced), unseen = (produced - arming) & INDEX_MASK;

	if (solicited_only ? produced - cq->after_solicited < unseen : unseen > 0)
		av_cq_fire_locked(cq->device);
	av_unlock(&cq->device->lock);
}

/*
 * A program arms by storing the same word in the record and in the UAR. Neither is enough alone:
 * CQs overwrite each other in a shared UAR, and the record shows no change if the word is the same
 * as last time. So whichever comes first arms, and the UAR's echo of the record is dropped.
 */
static bool serve_arming(struct av_mlx5_cq *cq)
{
	__be64 *bell = (__be64 *)((char *)cq->queue.uar->devx.base_addr + MLX5_CQ_DOORBELL);
	__be64 rung = __atomic_load_n(bell, __ATOMIC_ACQUIRE);
	uint32_t arming = av_record_read(&cq->record[AV_CQ_ARMING]);
	bool asked = arming != cq->last_arming;

	if (asked) {
		cq->last_arming = arming;
		cq->ring_expected = true;
	}
	if ((uint32_t)be64toh(rung) == cq->device->ibv.handle) {
		if (!cq->ring_expected) {
			arming = (uint32_t)(be64toh(rung) >> 32);
			asked = true;
		} else if (be64toh(rung) >> 32 == arming) {
			cq->ring_expected = false;
		}
		__atomic_compare_exchange_n(bell, &rung, 0, false, __ATOMIC_RELAXED,
					    __ATOMIC_RELAXED);
	}
	if (asked)
		arm(cq, arming);
	return asked;
}

static bool serve(struct av_queue *queue)
{
	struct av_mlx5_cq *cq = (struct av_mlx5_cq *)queue;
	uint32_t before = av_load(&cq->produced);

	av_cq_progress(cq->device);
	return serve_arming(cq) || av_load(&cq->produced) != before;
}

static void move(struct av_queue *queue, const struct av_move *move)
{
	struct av_mlx5_cq *cq = (struct av_mlx5_cq *)queue;

	av_lock(&cq->device->lock);
	av_follow_move(move, cq->ring.base);
	av_follow_move(move, cq->record);
	av_unlock(&cq->device->lock);
}

static void free_cq(struct av_queue *queue)
{
	free(((struct av_mlx5_cq *)queue)->entries);
}

static const struct av_queue_kind kind = {.serve = serve, .move = move, .free = free_cq};

static struct av_cq *finish(struct av_mlx5_cq *cq, struct av_cq_attr *attr)
{
	static const struct av_cq_sink verbs_sink = {
		.store = store, .purge = purge, .unpolled = unpolled};
	static const struct av_cq_sink devx_sink = {.store = store, .notify = av_devx_notify};

	attr->sink = cq->queue.by_devx ? &devx_sink : &verbs_sink;
	attr->provider = cq;
	/* A first arming is often all zeros, which would not show in a zeroed record. */
	cq->last_arming = NEVER_ARMED;
	av_record_write(&cq->record[AV_CQ_ARMING], NEVER_ARMED);
	cq->device = av_cq_create(cq->queue.context->device, attr);
	if (cq->device)
		return cq->device;
	av_queue_free(&cq->queue);
	return NULL;
}

struct av_cq *av_mlx5_create_devx_cq(struct av_mlx5_context *context,
				     const struct av_cq_layout *layout)
{
	struct av_mlx5_cq *cq = av_queue_allocate(context, &kind, sizeof(*cq), layout->uar);
	struct av_cq_attr attr = {
		.entries = (int)AV_MAX(layout->ring.count - 1, 1),
		.ignore_overrun = layout->ignore_overrun,
	};

	if (!cq)
		return NULL;
	cq->queue.by_devx = true;
	cq->ring = layout->ring;
	cq->record = layout->record;
	cq->collapsed = layout->collapsed;
	struct av_cq *device = finish(cq, &attr);

	if (device && !layout->ignore_overrun)
		av_audit_fresh_record(&cq->queue, &device->object, "consumer's",
				      av_record_read(cq->record));
	return device;
}

/* What a verbs CQ exchanges when it is resized. */
struct storage {
	struct av_ring_memory memory;
	struct av_ring ring;
	struct av_cqe *entries;
};

static bool allocate_storage(const char *call, struct av_mlx5_cq *cq, int entries, uint32_t stride,
			     struct storage *storage)
{
	uint32_t count = av_power_of_two((uint32_t)entries + 1);

	if (!av_ring_allocate(call, cq->queue.context, cq->domain, MLX5DV_RES_TYPE_CQ,
			      (size_t)count * stride, &storage->memory))
		return false;
	storage->ring = (struct av_ring){storage->memory.address, count, stride};
	storage->entries = calloc(count, sizeof(*storage->entries));
	if (!storage->entries) {
		av_ring_free(&storage->memory);
		return false;
	}
	for (uint32_t index = 0; index < count; index++)
		cqe_at(&storage->ring, index)[OP_OWN] = MLX5_CQE_INVALID << 4;
	return true;
}

static void exchange_storage(struct av_mlx5_cq *cq, struct storage *storage)
{
	struct storage old = {cq->queue.memory, cq->ring, cq->entries};

	cq->queue.memory = storage->memory;
	cq->ring = storage->ring;
	cq->entries = storage->entries;
	*storage = old;
}

/* 0 after reporting. */
static uint32_t entry_size(const char *call, const struct mlx5dv_cq_init_attr *attr)
{
	const char *variable = getenv("MLX5_CQE_SIZE");
	uint64_t mask = attr ? attr->comp_mask : 0;
	uint32_t flags = mask & MLX5DV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
	bool given = mask & MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE;
	uint64_t size = variable ? strtoull(variable, NULL, 10) : CQE_BYTES;

	if (given)
		size = attr->cqe_size;
	if (!av_only_flags(call, "comp_mask", mask,
			   MLX5DV_CQ_INIT_ATTR_MASK_FLAGS | MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE))
		return 0;
	if (size != CQE_BYTES && size != 2UL * CQE_BYTES)
		av_fail_call(call, given ? "cqe_size" : "MLX5_CQE_SIZE", BAD_ARGUMENT, size);
	else if (flags & ~(size == CQE_BYTES ? 0U : MLX5DV_CQ_INIT_ATTR_FLAGS_CQE_PAD))
		av_fail_call(call, "flags", BAD_ARGUMENT, flags);
	else
		return (uint32_t)size;
	return 0;
}

static bool size_is_valid(int entries)
{
	return entries >= 1 && entries <= AV_MAX_CQE;
}

struct av_cq *av_mlx5_create_cq(struct av_context *context, struct av_cq_attr *attr,
				struct av_pd *domain, const void *vendor_attr)
{
	const char *call = vendor_attr ? "mlx5dv_create_cq" : "ibv_create_cq";
	struct av_mlx5_context *ours = av_mlx5_context(&context->verbs.context);
	uint32_t stride = entry_size(call, vendor_attr);
	struct av_mlx5_cq *cq =
		stride ? av_queue_allocate(ours, &kind, sizeof(*cq), ours->uar) : NULL;
	struct storage storage;

	if (!cq)
		return NULL;
	cq->domain = domain;
	cq->record = cq->own_record;
	if (size_is_valid(attr->entries)) { /* or else the device will say why not */
		if (!allocate_storage(call, cq, attr->entries, stride, &storage)) {
			av_queue_free(&cq->queue);
			return NULL;
		}
		exchange_storage(cq, &storage);
	}
	return finish(cq, attr);
}

/* Under the CQ's lock. Returns how many entries are unpolled, and moves them if they fit. */
static uint32_t move_entries(struct av_mlx5_cq *cq, struct storage *storage)
{
	uint32_t oldest = oldest_unpolled(cq), produced = av_load(&cq->produced);

	if (produced - oldest >= storage->ring.count)
		return produced - oldest;
	publish_held(cq);
	for (uint32_t index = oldest; index != produced; index++) {
		storage->entries[index & (storage->ring.count - 1)] = *entry_at(cq, index);
		write_cqe(&storage->ring, index, index, cqe_at(&cq->ring, index));
	}
	exchange_storage(cq, storage);
	return produced - oldest;
}

int av_mlx5_resize_cq(struct av_cq *device, int entries)
{
	static const char call[] = "ibv_resize_cq";
	struct av_mlx5_cq *cq = av_mlx5_cq(device);
	struct storage storage;

	if (!size_is_valid(entries) || av_inherited(&device->object))
		return av_cq_resize(device, entries);
	if (!allocate_storage(call, cq, entries, cq->ring.stride, &storage))
		return errno;
	uint32_t size = storage.ring.count;

	av_cq_progress(device);
	av_lock(&device->lock);
	uint32_t unpolled = move_entries(cq, &storage);

	av_unlock(&device->lock);
	av_ring_free(&storage.memory);
	free(storage.entries);
	if (unpolled >= size)
		return av_fail_call(call, "unpolled entries", OVER_LIMIT, unpolled, size - 1);
	return av_cq_resize(device, entries);
}

int av_mlx5_destroy_cq(struct av_cq *device)
{
	struct av_queue *queue = device->object.provider;

	if (av_inherited(&device->object))
		return 0;
	av_bell_forget(queue);
	return av_queue_destroyed(queue, av_cq_destroy(device));
}
