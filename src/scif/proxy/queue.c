#include "scif/proxy/queue.h"

#include <stdlib.h>
#include <string.h>

/* No less than SCIF's ring holds. */
#define CHUNK 4096

static bool make_room(struct queue *queue, size_t size)
{
	size_t used = queue_size(queue);

	if (size <= queue->capacity - queue->end)
		return true;
	if (2 * (used + size) > queue->capacity) {
		char *grown = realloc(queue->bytes, 2 * (used + size));

		if (!grown)
			return false;
		queue->bytes = grown;
		queue->capacity = 2 * (used + size);
	}
	memmove(queue->bytes, queue->bytes + queue->start, used);
	queue->start = 0;
	queue->end = used;
	return true;
}

bool queue_push(struct queue *queue, const void *record, size_t size)
{
	if (!make_room(queue, size))
		return false;
	memcpy(queue->bytes + queue->end, record, size);
	queue->end += size;
	return true;
}

bool queue_pop(struct queue *queue, void *record, size_t size)
{
	if (queue_size(queue) < size)
		return false;
	memcpy(record, queue->bytes + queue->start, size);
	queue->start += size;
	return true;
}

void queue_free(struct queue *queue)
{
	free(queue->bytes);
	*queue = (struct queue){0};
}

int queue_receive(struct queue *queue, scif_epd_t epd)
{
	int moved =
		make_room(queue, CHUNK) ? scif_recv(epd, queue->bytes + queue->end, CHUNK, 0) : -1;

	if (moved > 0)
		queue->end += (size_t)moved;
	return moved;
}

int queue_send(struct queue *queue, scif_epd_t epd)
{
	size_t size = queue_size(queue);
	int moved = size ? scif_send(epd, queue->bytes + queue->start,
				     size < CHUNK ? (int)size : CHUNK, 0)
			 : 0;

	if (moved > 0)
		queue->start += (size_t)moved;
	return moved;
}
