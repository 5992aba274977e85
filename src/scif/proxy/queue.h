/* A growing queue of bytes, which holds records or parts of them. All zero when empty. */
#pragma once

#include <scif.h>
#include <stdbool.h>
#include <stddef.h>

struct queue {
	char *bytes;
	size_t start, end, capacity;
};

static inline size_t queue_size(const struct queue *queue)
{
	return queue->end - queue->start;
}

/* False without memory, and unless a whole record is there. */
bool queue_push(struct queue *queue, const void *record, size_t size);
bool queue_pop(struct queue *queue, void *record, size_t size);
void queue_free(struct queue *queue);

/* Neither blocks. Both return how many bytes moved, or -1 with errno. */
int queue_receive(struct queue *queue, scif_epd_t epd);
int queue_send(struct queue *queue, scif_epd_t epd);
