/*
 * A ring of events and an eventfd. Each push adds to the eventfd, so edge-triggered pollers see it.
 * A reader that sleeps in read() takes the whole count, so whoever leaves the lock settles the
 * eventfd again: readable if events remain, and drained if none do and no reader is about to.
 */
#include "os/event_queue.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/descriptor.h"
#include "os/fork.h"
#include "os/lock.h"
#include "os/say.h"

struct av_event_queue {
	pthread_mutex_t lock;
	_Atomic uint32_t generation;
	int fd;
	unsigned readers;
	int64_t signals; /* at least the eventfd's count, while there is no reader */
	size_t event_size, capacity, first, count;
	char *ring;
};

static char *event_at(const struct av_event_queue *queue, size_t index)
{
	return queue->ring + ((queue->first + index) & (queue->capacity - 1)) * queue->event_size;
}

static int open_eventfd(void)
{
	return av_descriptor_claim(eventfd(0, EFD_CLOEXEC), AV_FD_EVENTS);
}

/*
 * A forked child gets an empty queue and its own eventfd, under the number that the program knows.
 */
static AV_COLD void separate_from_parent(struct av_event_queue *queue)
{
	static struct av_lock separating;

	av_lock(&separating);
	if (av_load(&queue->generation) != av_fork_generation) {
		pthread_mutex_init(&queue->lock, NULL);
		queue->count = queue->readers = 0;
		queue->signals = 0;

		int fd = av_descriptor_is_ours(queue->fd, AV_FD_EVENTS) ? open_eventfd() : -1;

		if (fd < 0 || fcntl(fd, F_SETFL, fcntl(queue->fd, F_GETFL)) ||
		    dup3(fd, queue->fd, O_CLOEXEC) < 0)
			queue->fd = -1;
		av_close(fd);
		av_release(&queue->generation, av_fork_generation);
	}
	av_unlock(&separating);
}

static void lock_queue(struct av_event_queue *queue)
{
	if (unlikely(av_acquire(&queue->generation) != av_fork_generation))
		separate_from_parent(queue);
	pthread_mutex_lock(&queue->lock);
}

static void add_signal(struct av_event_queue *queue)
{
	uint64_t one = 1;

	if (av_descriptor_is_ours(queue->fd, AV_FD_EVENTS) &&
	    syscall(SYS_write, queue->fd, &one, sizeof(one)) > 0)
		queue->signals++;
}

static void drain_if_empty(struct av_event_queue *queue)
{
	struct pollfd readable = {.fd = queue->fd, .events = POLLIN};
	struct timespec at_once = {0};
	uint64_t count;

	if (queue->count || queue->readers || queue->signals <= 0)
		return;
	queue->signals = 0;
	if (av_descriptor_is_ours(queue->fd, AV_FD_EVENTS) &&
	    syscall(SYS_ppoll, &readable, 1L, &at_once, NULL, 0L) > 0)
		syscall(SYS_read, queue->fd, &count, sizeof(count));
}

struct av_event_queue *av_event_queue_create(size_t event_size)
{
	struct av_event_queue *queue = calloc(1, sizeof(*queue));

	if (!queue)
		return NULL;
	queue->fd = open_eventfd();
	if (queue->fd < 0) {
		free(queue);
		return NULL;
	}
	pthread_mutex_init(&queue->lock, NULL);
	queue->generation = av_fork_generation;
	queue->event_size = event_size;
	return queue;
}

void av_event_queue_destroy(struct av_event_queue *queue)
{
	if (!queue)
		return;
	av_descriptor_drop(&queue->fd, AV_FD_EVENTS);
	free(queue->ring);
	free(queue);
}

int av_event_queue_fd(const struct av_event_queue *queue)
{
	return queue->fd;
}

static bool grow(struct av_event_queue *queue)
{
	size_t capacity = queue->capacity ? 2 * queue->capacity : 16;
	char *ring = reallocarray(NULL, capacity, queue->event_size);

	if (!ring)
		return false;
	for (size_t i = 0; i < queue->count; i++)
		memcpy(ring + i * queue->event_size, event_at(queue, i), queue->event_size);
	free(queue->ring);
	queue->ring = ring;
	queue->capacity = capacity;
	queue->first = 0;
	return true;
}

void av_event_queue_push(struct av_event_queue *queue, const void *event)
{
	lock_queue(queue);
	if (queue->count < queue->capacity || grow(queue)) {
		memcpy(event_at(queue, queue->count++), event, queue->event_size);
		add_signal(queue);
	} else {
		av_say(AV_ERROR, "an event was lost: out of memory");
	}
	pthread_mutex_unlock(&queue->lock);
}

static void reader_cancelled(void *argument)
{
	struct av_event_queue *queue = argument;

	pthread_mutex_lock(&queue->lock);
	queue->readers--;
	if (queue->count)
		add_signal(queue);
	drain_if_empty(queue);
	pthread_mutex_unlock(&queue->lock);
}

/* Sleeps outside the lock. Returns 0 or an errno. */
static int await_signal(struct av_event_queue *queue)
{
	uint64_t count = 0;
	int error;

	queue->readers++;
	pthread_mutex_unlock(&queue->lock);
	pthread_cleanup_push(reader_cancelled, queue);
	if (av_descriptor_is_ours(queue->fd, AV_FD_EVENTS))
		error = read(queue->fd, &count, sizeof(count)) < 0 ? errno : 0;
	else
		error = EBADF;
	pthread_cleanup_pop(0);
	pthread_mutex_lock(&queue->lock);
	queue->readers--;
	queue->signals -= (int64_t)count;
	return error;
}

int av_event_queue_pop(struct av_event_queue *queue, void *event, void (*taken)(void *event))
{
	bool slept = false;
	int error = 0;

	lock_queue(queue);
	while (!queue->count && !error) {
		error = await_signal(queue);
		slept = true;
	}
	if (queue->count) {
		error = 0;
		memcpy(event, event_at(queue, 0), queue->event_size);
		queue->first++;
		queue->count--;
		if (taken)
			taken(event);
	}
	if (slept && queue->count)
		add_signal(queue);
	drain_if_empty(queue);
	pthread_mutex_unlock(&queue->lock);
	if (error)
		errno = error;
	return error ? -1 : 0;
}

void av_event_queue_purge(struct av_event_queue *queue,
			  bool (*matches)(const void *event, const void *argument),
			  const void *argument)
{
	size_t kept = 0;

	lock_queue(queue);
	for (size_t i = 0; i < queue->count; i++)
		if (!matches(event_at(queue, i), argument))
			memmove(event_at(queue, kept++), event_at(queue, i), queue->event_size);
	queue->count = kept;
	drain_if_empty(queue);
	pthread_mutex_unlock(&queue->lock);
}
