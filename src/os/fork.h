/*
 * What each layer does around fork(), in a fixed order.
 *
 * An allocator locks itself around fork, and our handlers run inside that. So no handler allocates
 * or frees, and prepare takes only locks under which nothing is allocated. Most layers take none.
 * Their child handler resets each of the layer's locks, whoever held it, and abandons what the lock
 * protected. It may walk a list forwards: see os/list.h.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Top to bottom. prepare runs in this order; parent and child run in the reverse order. */
enum av_fork_layer {
	AV_FORK_FILES,
	AV_FORK_SCIF,
	AV_FORK_KVERBS,
	AV_FORK_MLX5,
	AV_FORK_RDMACM,
	AV_FORK_CM,
	AV_FORK_DEVICE,
	AV_FORK_ROCE,
	AV_FORK_LOCAL_LINK,
	AV_FORK_WATCH,
	AV_FORK_CHAOS,
	AV_FORK_MEMORY,
	AV_FORK_INSIGHT,
	AV_FORK_FABRIC,
	AV_FORK_ENGINE,
	AV_FORK_THREADS,
	AV_FORK_SPARSE,
	AV_FORK_LAYERS
};

/* Any may be NULL. child forgets the layer's state and closes its descriptors. */
struct av_fork_handlers {
	void (*prepare)(void);
	void (*parent)(void);
	void (*child)(void);
};

/* Registers us with pthread_atfork, once. It may be called before our constructors. */
void av_fork_register(void);

/* Idempotent; the handlers stay installed in the child. Call it before taking the layer's locks. */
void av_on_fork(enum av_fork_layer layer, const struct av_fork_handlers *handlers);

/* Makes each layer forget what a forked child would. None may be in use, and the engine retired. */
void av_start_over(void);
/* In a handler: whether that is why it runs. */
bool av_is_starting_over(void);

/* Rises in each forked child. An object that recorded another value was inherited. */
extern uint32_t av_fork_generation;
