/* A queue of fixed-size events behind a real descriptor, which is readable while one is waiting. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct av_event_queue;

/* NULL with errno on failure. The descriptor is close-on-exec. */
struct av_event_queue *av_event_queue_create(size_t event_size);
void av_event_queue_destroy(struct av_event_queue *queue);
int av_event_queue_fd(const struct av_event_queue *queue);

/* Never blocks, and grows as needed. Any lock may be held. */
void av_event_queue_push(struct av_event_queue *queue, const void *event);

/*
 * Takes the oldest event as read() would: it blocks unless the descriptor is O_NONBLOCK, can be
 * cancelled, and honours SA_RESTART. taken, if given, runs before a concurrent purge can return.
 * Returns 0, or -1 with errno.
 */
int av_event_queue_pop(struct av_event_queue *queue, void *event, void (*taken)(void *event));

/* Drops the waiting events that match. */
void av_event_queue_purge(struct av_event_queue *queue,
			  bool (*matches)(const void *event, const void *argument),
			  const void *argument);
