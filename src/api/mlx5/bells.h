/* The thread that watches doorbell records. It exists only while a queue is exposed. */
#pragma once

#include "api/mlx5/context.h"

/* Marks the queue exposed and serves it from now on. Idempotent. Returns 0 or an errno. */
int av_bell_watch(struct av_queue *queue);
/* On return the thread no longer touches the queue. */
void av_bell_forget(struct av_queue *queue);

/* Keeps the thread away from all queues. */
void av_bells_lock(void);
void av_bells_unlock(void);
/* In a forked child, whose parent held the lock. */
void av_bells_start_over(void);

/* Ends a destruction that began with av_bell_forget: frees the queue, or serves it again. */
int av_queue_destroyed(struct av_queue *queue, int error);
