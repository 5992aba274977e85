/*
 * A context under --as mlx5, and what its queues have in common.
 *
 * Locks are taken in this order: av_mlx5_lock, the bells' lock, a send ring's, then the device's.
 * A receive ring's lock comes after the device's QP lock, and before its CQ lock.
 */
#pragma once

#include "api/verbs/arguments.h"
#include "api/verbs/provider.h"
#include "wire/mlx5_wqe.h"

enum {
	AV_UAR_BYTES = 4096,
	AV_UAR_SEND = 0x800,
	AV_UAR_REGISTER_BYTES = 256,
	AV_FIRST_EQ = 16,
};

struct av_uar {
	struct mlx5dv_devx_uar devx;
	struct av_list node; /* unlinked once the program has freed it */
	unsigned references; /* under av_mlx5_lock */
	bool rung;           /* a send register was once seen written; under the bells' lock */
};

struct av_mlx5_context {
	struct av_context *device;
	struct av_uar *uar; /* of the queues that verbs calls make */
	struct mlx5dv_ctx_allocators allocators;
	struct av_list queues, uars, umems, objects, channels, subscriptions, reserved_numbers;
};

/* Guards the lists of every context, and runs DEVX commands one at a time. Recursive. */
extern pthread_mutex_t av_mlx5_lock;

static inline struct av_mlx5_context *av_mlx5_context(struct ibv_context *context)
{
	return av_verbs_context(context)->vendor;
}

/* The same for a call's argument: NULL, with EOPNOTSUPP reported, without --as mlx5. */
struct av_mlx5_context *av_mlx5_require(const char *call, struct ibv_context *context);

/* NULL with errno. It has one reference. */
struct av_uar *av_uar_create(struct av_mlx5_context *context);
void av_uar_put(struct av_uar *uar);

/* Memory of a ring that verbs calls made. */
struct av_ring_memory {
	void *address;
	size_t size;
	uint64_t resource;                       /* MLX5DV_RES_TYPE_* */
	struct av_pd *domain;                    /* if its allocator gave the memory */
	struct mlx5dv_ctx_allocators allocators; /* if these did */
	struct av_parent_domain parent;
};

/* Zeroed. domain may be a parent domain, a plain PD or NULL. False after reporting. */
bool av_ring_allocate(const char *call, struct av_mlx5_context *context, struct av_pd *domain,
		      uint64_t resource, size_t size, struct av_ring_memory *memory);
void av_ring_free(struct av_ring_memory *memory);

/* The part of a program's memory that was unmapped, and the copy that the device goes on with. */
struct av_move {
	char *from, *to;
	size_t size;
};

#define av_follow_move(move, pointer)                                            \
	do {                                                                     \
		size_t offset_ = (uintptr_t)(pointer) - (uintptr_t)(move)->from; \
		if (offset_ < (move)->size)                                      \
			(pointer) = (void *)((move)->to + offset_);              \
	} while (0)

struct av_queue;

struct av_queue_kind {
	/* These three run under the bells' lock. The first is true if it found work. */
	bool (*serve)(struct av_queue *queue);
	void (*audit)(struct av_queue *queue);
	void (*move)(struct av_queue *queue, const struct av_move *move);
	/* After the device's object has gone. */
	void (*free)(struct av_queue *queue);
};

/* The start of each CQ, QP and SRQ; av_object.provider points to it. */
struct av_queue {
	const struct av_queue_kind *kind;
	struct av_list bell;
	_Atomic bool exposed; /* the program knows where its rings are */
	bool by_devx;
	struct av_list node;
	struct av_mlx5_context *context;
	struct av_uar *uar; /* or NULL */
	struct av_ring_memory memory;
	_Atomic uint64_t warned; /* a bit for each cause, from AV_CAUSE_WQE_SEGMENT_IGNORED on */
};

/* Zeroed apart from the header, and in its context's list. NULL with errno. */
void *av_queue_allocate(struct av_mlx5_context *context, const struct av_queue_kind *kind,
			size_t size, struct av_uar *uar);
/* Keeps errno. */
void av_queue_free(struct av_queue *queue);

/* A ring of equal entries. count is a power of two, or 0. */
struct av_ring {
	char *base;
	uint32_t count, stride;
};

static inline void *av_ring_at(const struct av_ring *ring, uint32_t index)
{
	return ring->base + (size_t)(index & (ring->count - 1)) * ring->stride;
}

/*
 * A program writes a WQE and then its doorbell record, with a barrier between. Reading the record
 * with acquire pairs with that barrier, so every WQE that the record announces is whole.
 */
static inline uint32_t av_record_read(const __be32 *word)
{
	return be32toh(__atomic_load_n(word, __ATOMIC_ACQUIRE));
}

static inline void av_record_write(__be32 *word, uint32_t value)
{
	__atomic_store_n(word, htobe32(value), __ATOMIC_RELEASE);
}
