/*
 * Completion channels.
 *
 * The descriptor is an eventfd in semaphore mode. Each event is one write, by whichever process has
 * fired the CQ (device/notify.c), and each ibv_get_cq_event is one read. The CQ fires before the
 * write, so a reader always finds an event. It learns of those that senders have fired by scanning
 * the CQs' words, and takes the oldest.
 *
 * A sender may stop or die between firing and writing. Whenever that could hold up anything but
 * its own message, a timer runs, and it writes for an event that stays without a signal.
 */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "device/hooks.h"
#include "device/object.h"
#include "os/clock.h"
#include "os/descriptor.h"
#include "os/yield.h"

/* Longer than the scheduler keeps a sender waiting, whose late signal would be one too many. */
#define REPAIR_INTERVAL (100 * AV_MILLISECOND)
/* A longer scan would cost more than the way through the engine, which further CQs take. */
#define MAX_SCANNED 1024
/* A copy of our own descriptor saves only a check, so most of the budget is left for the peers'. */
#define MAX_OWN_COPIES 16

static unsigned own_copies; /* under av_device_lock */

static AV_THREAD_LOCAL struct {
	bool active;
	unsigned count;
	struct av_channel *channels[4];
} postponed;

struct av_scanned_cq {
	const struct av_cq_record *record;
	struct av_cq *cq;
};

/* The channel's lock comes after a CQ's, and the functions up to repair need it. */

static struct av_cq *oldest(const struct av_channel *channel)
{
	return av_list_empty(&channel->events)
		       ? NULL
		       : av_container(channel->events.next, struct av_cq, event_node);
}

/* av_cq_event_taken changes the word before the flag, so this order sees no event twice. */
static void enqueue_if_fired(struct av_channel *channel, struct av_cq *cq)
{
	if (av_acquire(&cq->event_waiting))
		return;
	uint64_t word = av_acquire(&cq->record->armed);
	struct av_list *next = &channel->events;

	if (av_arm_state(word) != AV_FIRED)
		return;
	av_store(&cq->event_waiting, true);
	cq->fired_at = word >> AV_ARM_SHIFT;
	while (next->prev != &channel->events &&
	       av_container(next->prev, struct av_cq, event_node)->fired_at > cq->fired_at)
		next = next->prev;
	av_list_append(next, &cq->event_node);
}

static void scan(struct av_channel *channel)
{
	channel->scanned_at = av_now();
	for (unsigned i = 0; i < channel->scanned_count; i++)
		if (av_arm_state(av_load(&channel->scanned[i].record->armed)) == AV_FIRED)
			enqueue_if_fired(channel, channel->scanned[i].cq);
}

static bool is_signalled(const struct av_channel *channel)
{
	struct pollfd readable = {.fd = channel->fd, .events = POLLIN};
	struct timespec at_once = {0};

	return av_descriptor_is_ours(channel->fd, AV_FD_EVENTS) &&
	       syscall(SYS_ppoll, &readable, 1L, &at_once, NULL, 0L) > 0;
}

/* Takes back the signals of withdrawn events. A reader would do so itself, and could race us. */
static void drain_surplus(struct av_channel *channel)
{
	uint64_t one;

	for (; channel->surplus && !channel->readers && is_signalled(channel); channel->surplus--)
		syscall(SYS_read, channel->fd, &one, sizeof(one));
}

static void add_signal(struct av_channel *channel)
{
	uint64_t one = 1;

	if (!av_wakeup_signal(&channel->wakeup, one) &&
	    av_descriptor_is_ours(channel->fd, AV_FD_EVENTS))
		syscall(SYS_write, channel->fd, &one, sizeof(one));
}

/* Two looks are needed, since one may fall between a firing and its signal. */
static void repair(struct av_timer *timer)
{
	struct av_channel *channel = av_container(timer, struct av_channel, repair);

	av_lock(&channel->lock);
	scan(channel);
	uint64_t unsignalled =
		oldest(channel) && !is_signalled(channel) ? oldest(channel)->fired_at : 0;

	if (unsignalled && unsignalled == channel->unsignalled) {
		add_signal(channel);
		unsignalled = 0;
	}
	channel->unsignalled = unsignalled;
	av_unlock(&channel->lock);
	if (unsignalled)
		av_timer_arm(timer, av_now() + REPAIR_INTERVAL);
}

struct av_channel *av_channel_create(struct av_context *context)
{
	static const char call[] = "ibv_create_comp_channel";

	if (av_begin_call(call, context))
		return NULL;
	struct av_channel *channel = av_object_new(call, AV_CHANNEL, struct av_channel, AV_MAX_CQS);

	if (!channel)
		return NULL;
	channel->fd = av_descriptor_claim(eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE), AV_FD_EVENTS);
	if (channel->fd < 0) {
		free(channel);
		return NULL;
	}
	channel->ibv.context = &context->verbs.context;
	channel->ibv.fd = channel->fd;
	channel->repair.expired = repair;
	av_list_init(&channel->events);
	pthread_mutex_lock(&av_device_lock);
	if (own_copies < MAX_OWN_COPIES)
		av_wakeup_open(&channel->wakeup, channel->fd);
	channel->copied = av_wakeup_is_open(&channel->wakeup);
	own_copies += channel->copied;
	av_object_add(&channel->object, AV_CHANNEL, context);
	pthread_mutex_unlock(&av_device_lock);
	return channel;
}

int av_channel_destroy(struct av_channel *channel)
{
	if (av_inherited(&channel->object))
		return 0;
	pthread_mutex_lock(&av_device_lock);
	int error = av_object_check_unused("ibv_destroy_comp_channel", &channel->object);

	if (!error) {
		av_object_remove(&channel->object);
		own_copies -= channel->copied;
	}
	pthread_mutex_unlock(&av_device_lock);
	if (error)
		return error;
	for (unsigned round = 0; av_acquire(&channel->postponed);)
		av_back_off(&round);
	av_timer_cancel(&channel->repair);
	av_wakeup_close(&channel->wakeup);
	av_descriptor_drop(&channel->fd, AV_FD_EVENTS);
	free(channel->scanned);
	av_object_free(&channel->object, channel);
	return 0;
}

void av_channel_add(struct av_channel *channel, struct av_cq *cq)
{
	channel->ibv.refcnt = (int)++channel->object.users;
	if (cq->sink && cq->sink->notify)
		return;
	av_lock(&channel->lock);
	unsigned count = channel->scanned_count;
	struct av_scanned_cq *grown =
		count < MAX_SCANNED
			? reallocarray(channel->scanned, av_power_of_two(count + 1), sizeof(*grown))
			: NULL;

	if (grown) {
		grown[count] = (struct av_scanned_cq){cq->record, cq};
		channel->scanned = grown;
		channel->scanned_count++;
		cq->scanned = true;
	}
	av_unlock(&channel->lock);
}

int av_channel_descriptor_for_senders(const struct av_cq *cq)
{
	return cq->scanned && av_descriptor_is_ours(av_channel(cq->ibv.channel)->fd, AV_FD_EVENTS)
		       ? av_channel(cq->ibv.channel)->fd
		       : -1;
}

void av_channel_notify(struct av_cq *cq)
{
	struct av_channel *channel = av_channel(cq->ibv.channel);

	av_lock(&channel->lock);
	enqueue_if_fired(channel, cq);
	av_unlock(&channel->lock);
	if (!postponed.active || postponed.count == AV_COUNT(postponed.channels)) {
		add_signal(channel);
		return;
	}
	atomic_fetch_add(&channel->postponed, 1);
	postponed.channels[postponed.count++] = channel;
}

void av_postpone_signals(void)
{
	postponed.active = true;
}

void av_send_postponed_signals(void)
{
	for (unsigned i = 0; i < postponed.count; i++) {
		add_signal(postponed.channels[i]);
		atomic_fetch_sub(&postponed.channels[i]->postponed, 1);
	}
	postponed.count = 0;
	postponed.active = false;
}

void av_channel_expect_signal(struct av_cq *cq)
{
	/* Whoever has queued the event has seen to the timer. */
	if (cq->ibv.channel && !av_load(&cq->event_waiting))
		av_timer_arm(&av_channel(cq->ibv.channel)->repair, av_now() + REPAIR_INTERVAL);
}

/* Ends a reader's call. With a signal, it gives the oldest event, unless that was withdrawn. */
static struct av_cq *leave(struct av_channel *channel, bool signalled)
{
	struct av_cq *cq = NULL;

	av_lock(&channel->lock);
	channel->readers--;
	if (signalled && (!oldest(channel) || oldest(channel)->fired_at >= channel->scanned_at))
		scan(channel);
	if (signalled && (cq = oldest(channel))) {
		av_list_remove(&cq->event_node);
		atomic_fetch_add(&cq->unacknowledged, 1);
	} else if (signalled && channel->surplus) {
		channel->surplus--;
	}
	/* The signal may have been another event's, if this one's sender has stopped. */
	if (cq && oldest(channel))
		av_timer_arm(&channel->repair, av_now() + REPAIR_INTERVAL);
	drain_surplus(channel);
	av_unlock(&channel->lock);
	return cq;
}

static void reader_cancelled(void *channel)
{
	leave(channel, false);
}

/* Returns 0 or an errno. As in libibverbs, the descriptor is the program's, and is not checked. */
static int read_signal(struct av_channel *channel)
{
	uint64_t one = 0;
	int error;

	av_lock(&channel->lock);
	channel->readers++;
	av_unlock(&channel->lock);
	pthread_cleanup_push(reader_cancelled, channel);
	error = read(channel->ibv.fd, &one, sizeof(one)) < 0 ? errno : 0;
	pthread_cleanup_pop(0);
	return error || one == 1 ? error : EBADF;
}

int av_channel_get_event(struct av_channel *channel, struct av_cq **cq)
{
	int error;

	if (av_check_own("ibv_get_cq_event", &channel->object))
		return -1;
	if (av_load(&av_watching))
		av_watch_sleeping(channel);
	do {
		error = read_signal(channel);
		*cq = leave(channel, !error);
	} while (!error && !*cq);
	if (av_load(&av_watching))
		av_watch_woke(channel, error ? NULL : *cq);
	if (error) {
		errno = error;
		return -1;
	}
	av_cq_event_taken(*cq);
	av_yield_about_to_sleep();
	return 0;
}

void av_cq_ack_events(struct av_cq *cq, unsigned count)
{
	av_acknowledge(&cq->unacknowledged, count);
}

/* The signal of a withdrawn event may still be on its way, and would wake the program in vain. */
static void await_surplus(struct av_channel *channel)
{
	drain_surplus(channel);
	if (!channel->surplus || channel->readers)
		return;
	uint64_t deadline = av_now() + av_tolerate(AV_TEARDOWN);

	for (unsigned round = 0; channel->surplus && !channel->readers; drain_surplus(channel)) {
		if (av_now() >= deadline || !av_descriptor_is_ours(channel->fd, AV_FD_EVENTS))
			channel->surplus = 0;
		av_unlock(&channel->lock);
		av_back_off(&round);
		av_lock(&channel->lock);
	}
}

void av_channel_forget(struct av_cq *cq)
{
	struct av_channel *channel = av_channel(cq->ibv.channel);

	if (!channel)
		return;
	av_lock(&channel->lock);
	enqueue_if_fired(channel, cq);
	for (unsigned i = 0; i < channel->scanned_count; i++)
		if (channel->scanned[i].cq == cq)
			channel->scanned[i] = channel->scanned[--channel->scanned_count];
	if (av_list_linked(&cq->event_node)) {
		av_list_remove(&cq->event_node);
		channel->surplus++;
		await_surplus(channel);
	}
	av_unlock(&channel->lock);
	av_await_acknowledgements("ibv_destroy_cq", &cq->unacknowledged);
	pthread_mutex_lock(&av_device_lock);
	channel->ibv.refcnt = (int)--channel->object.users;
	pthread_mutex_unlock(&av_device_lock);
}
