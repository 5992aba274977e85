/*
 * Waking the engine for a packet costs more than the packet. So while a thread polls a CQ, the
 * socket is lent to it, and the engine only looks in now and then to see that the polling goes on.
 * The engine's watch is paused then, and while it lingers, as it costs the kernel time per packet.
 *
 * One lock covers a batch from the socket to the QPs, which keeps packets in order. It comes before
 * the device's locks.
 */
#include "link/roce/receiver.h"

#include <errno.h>
#include <linux/sock_diag.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "device/cq.h"
#include "link/roce/dispatch.h"
#include "link/roce/udp/udp.h"
#include "os/descriptor.h"

#define SLOTS 4
#define SLOT_BYTES 65536
/* What the kernel charges a packet beyond its payload, which it may round up to twice the size. */
#define PACKET_CHARGE 512

/* Looking in disturbs a stream, so it grows rarer: to this share of the time polled so far. */
#define CHECK_PERIOD (400 * AV_MICROSECOND)
#define LONGEST_CHECK_PERIOD (4 * AV_MILLISECOND)
#define CHECK_SHARE 16
/* After a sign that the program does not keep polling, the socket is not lent for this long. */
#define UNLENT_TIME (50 * AV_MILLISECOND)
/* After this long with no packet, a poll stops making a system call. */
#define QUIET (100 * AV_MILLISECOND)
#define LONGEST_HOLD (10 * AV_MICROSECOND)
/* In a stream, the engine waits this long for more before it sleeps, and yields after a turn. */
#define LINGER (60 * AV_MICROSECOND)
#define STREAM_BYTES 16384
#define TURN (500 * AV_MICROSECOND)
/* With this much waiting in the socket, an ACK that is held for a turn leaves no sender idle. */
#define BACKLOG_BYTES (512U << 10)
#define EXIT_TIMEOUT (100 * AV_MILLISECOND)

static struct receiver {
	AV_OWN_LINE struct av_lock lock;
	_Atomic bool lent, in_poll, dispatching;
	_Atomic uint64_t packet_at; /* 0 once it has gone quiet */
	_Atomic uint64_t polled_at, lent_at, held_at, unlent_until;
	_Atomic uint64_t trusted_until;
	_Atomic uint32_t buffer_bytes;
	bool was_empty;
	uint32_t backlog; /* the bytes in the socket after the last batch, if that was full */
	struct av_held_acks held;
	struct av_watcher watcher;
	struct av_timer check;
} receiver = {.watcher.fd = -1};

static struct av_udp_slot slots[SLOTS];
static AV_OWN_LINE uint8_t buffers[SLOTS][SLOT_BYTES];

enum holding {
	HOLD_NO_ACKS,
	HOLD_FOR_REPLIES, /* an ACK may leave with the program's reply */
	HOLD_IN_BACKLOG   /* the ACKs to one host leave together, and wake it once */
};

struct batch {
	size_t bytes;
	bool full, one_sided;
};

/* 0 for a socket that is too small to have a backlog. */
static uint32_t bytes_waiting(void)
{
	uint32_t memory[SK_MEMINFO_RMEM_ALLOC + 1] = {0};

	if (av_load(&receiver.buffer_bytes) > BACKLOG_BYTES)
		getsockopt(receiver.watcher.fd, SOL_SOCKET, SO_MEMINFO, memory,
			   &(socklen_t){sizeof(memory)});
	return memory[SK_MEMINFO_RMEM_ALLOC];
}

/* We mark packets as a switch does, so that senders slow down before the socket overflows. */
static bool is_congested(void)
{
	return receiver.backlog > AV_MAX(av_load(&receiver.buffer_bytes) / 2, BACKLOG_BYTES);
}

static void take_message(struct av_dispatch *dispatch, struct mmsghdr *message)
{
	const uint8_t *bytes = message->msg_hdr.msg_iov->iov_base;
	struct av_envelope envelope;
	size_t segment = av_udp_envelope(&message->msg_hdr, &envelope) ?: message->msg_len;

	if (is_congested() && envelope.traffic_class & AV_ECN_BITS)
		envelope.traffic_class |= AV_ECN_CONGESTED;
	av_dispatch_packets(dispatch, &envelope, bytes, message->msg_len, segment);
}

static struct batch take_batch(enum holding holding)
{
	struct mmsghdr messages[SLOTS];
	struct batch batch = {0};
	int saved = errno;
	long count = 0;

	/* After a poll in vain, a look for a second packet would only delay the first. */
	unsigned wanted = holding == HOLD_FOR_REPLIES && receiver.was_empty ? 1 : SLOTS;

	for (unsigned i = 0; i < wanted; i++)
		av_udp_prepare(&messages[i].msg_hdr, &slots[i], buffers[i], SLOT_BYTES);
	if (av_descriptor_is_trusted(receiver.watcher.fd, AV_FD_SOCKET, &receiver.trusted_until))
		count = syscall(SYS_recvmmsg, receiver.watcher.fd, messages, wanted, MSG_DONTWAIT,
				NULL);
	receiver.was_empty = count <= 0;
	receiver.backlog = count == SLOTS ? bytes_waiting() : 0;
	if (count > 0) {
		bool backlogged = holding == HOLD_IN_BACKLOG && receiver.backlog >= BACKLOG_BYTES;
		struct av_dispatch dispatch = {
			.now = av_now(),
			.held = backlogged || holding == HOLD_FOR_REPLIES ? &receiver.held : NULL,
			.backlogged = backlogged};

		av_store(&receiver.dispatching, true);
		av_postpone_signals();
		for (long i = 0; i < count; i++) {
			take_message(&dispatch, &messages[i]);
			batch.bytes += messages[i].msg_len;
		}
		av_dispatch_finish(&dispatch);
		av_send_postponed_signals();
		av_store(&receiver.dispatching, false);
		av_store(&receiver.packet_at, dispatch.now);
		batch.full = count == SLOTS;
		batch.one_sided = dispatch.one_sided;
	}
	errno = saved;
	return batch;
}

static void lend(void)
{
	av_store(&receiver.lent, true);
	av_engine_pause(&receiver.watcher);
	av_store(&receiver.lent_at, av_now());
	av_timer_arm(&receiver.check, av_load(&receiver.lent_at) + CHECK_PERIOD);
}

/* If epoll has no room, the socket counts as lent: each check then reads it, and tries again. */
static void resume_watching(void)
{
	if (av_descriptor_is_ours(receiver.watcher.fd, AV_FD_SOCKET) &&
	    av_engine_watch(&receiver.watcher, EPOLLIN))
		lend();
}

static void set_lent(bool lent)
{
	if (lent == av_load(&receiver.lent))
		return;
	if (lent) {
		lend();
		return;
	}
	av_store(&receiver.lent, false);
	resume_watching();
	av_release_acks(&receiver.held, AV_NEVER);
}

void av_receiver_poll(void)
{
	/* A program that polls until its CQ is empty must find it so, or a stream would hold it
	 * there. */
	static AV_THREAD_LOCAL bool has_just_received;

	if (has_just_received || !av_load(&receiver.packet_at)) {
		has_just_received = false;
		return;
	}
	uint64_t now = av_now();

	av_store(&receiver.polled_at, now);
	if (!av_trylock(&receiver.lock))
		return;
	bool quiet = now > av_load(&receiver.packet_at) + QUIET;

	if (quiet)
		av_store(&receiver.packet_at, 0);
	set_lent(!quiet && now > av_load(&receiver.unlent_until));
	if (receiver.held.count && now > receiver.held.since + LONGEST_HOLD)
		av_release_acks(&receiver.held, AV_NEVER);
	av_store(&receiver.in_poll, true);
	has_just_received =
		take_batch(av_load(&receiver.lent) ? HOLD_FOR_REPLIES : HOLD_NO_ACKS).bytes;
	if (has_just_received)
		av_store(&receiver.polled_at, av_now());
	av_store(&receiver.in_poll, false);
	if (has_just_received && receiver.held.count) {
		av_store(&receiver.held_at, now);
		av_timer_arm(&receiver.check, now + CHECK_PERIOD);
	}
	av_unlock(&receiver.lock);
}

/* If this misses a lending that is just beginning, the next check takes the socket back. */
void av_receiver_arming(void)
{
	av_store(&receiver.unlent_until, av_now() + UNLENT_TIME);
	if (!av_load(&receiver.lent))
		return;
	av_lock(&receiver.lock);
	set_lent(false);
	av_unlock(&receiver.lock);
}

static bool is_polled(uint64_t now)
{
	return av_load(&receiver.in_poll) || av_load(&receiver.polled_at) + CHECK_PERIOD / 2 > now;
}

static uint64_t check_period(uint64_t now)
{
	uint64_t share = (now - AV_MIN(now, av_load(&receiver.lent_at))) / CHECK_SHARE;

	/* An ACK that is being held must not wait that long. */
	if (av_load(&receiver.held_at) + CHECK_PERIOD > now)
		return CHECK_PERIOD;
	return AV_MIN(AV_MAX(share, CHECK_PERIOD), LONGEST_CHECK_PERIOD);
}

/* A program that spins on its memory between polls needs the engine to be awake for it. */
static void check_polling(struct av_timer *timer)
{
	uint64_t now = av_now();

	if (!av_load(&receiver.lent))
		return;
	if (is_polled(now)) {
		av_timer_arm(timer, now + check_period(now));
		return;
	}
	av_lock(&receiver.lock);
	set_lent(false);
	if (take_batch(HOLD_NO_ACKS).one_sided)
		av_store(&receiver.unlent_until, now + UNLENT_TIME);
	av_unlock(&receiver.lock);
}

static void take_turn(bool may_linger)
{
	uint64_t now = av_now(), end = now + TURN, linger_until = 0;
	struct batch batch;
	bool held = false;

	av_lock(&receiver.lock);
	do {
		batch = take_batch(HOLD_IN_BACKLOG);
		held |= receiver.backlog >= BACKLOG_BYTES;
		now = av_now();
		if (may_linger && batch.bytes >= STREAM_BYTES) {
			if (!linger_until)
				av_engine_pause(&receiver.watcher);
			linger_until = now + LINGER;
		}
	} while (now < end && (batch.full || (now < linger_until && !is_polled(now))));
	if (held)
		av_release_acks(&receiver.held, AV_NEVER);
	if (linger_until && !av_load(&receiver.lent))
		resume_watching();
	av_unlock(&receiver.lock);
}

static void take_ready(struct av_watcher *watcher AV_UNUSED, uint32_t events AV_UNUSED)
{
	take_turn(true);
}

void av_receiver_drain(void)
{
	take_turn(false);
}

bool av_receiver_is_busy(void)
{
	return av_load(&receiver.dispatching);
}

void av_receiver_use(int fd)
{
	int old = receiver.watcher.fd, bytes = 0;

	fd = av_descriptor_move_high(fd);
	/* No poller may watch the old socket again once we have unwatched it. */
	av_lock(&receiver.lock);
	set_lent(false);
	av_store(&receiver.packet_at, 0);
	if (old >= 0)
		av_engine_unwatch(&receiver.watcher);
	av_descriptor_drop(&old, AV_FD_SOCKET);
	receiver.watcher = (struct av_watcher){fd, take_ready};
	receiver.check.expired = check_polling;
	if (!getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &bytes, &(socklen_t){sizeof(bytes)})) {
		av_store(&receiver.buffer_bytes, (uint32_t)bytes);
		av_engine_watch(&receiver.watcher, EPOLLIN);
	}
	av_unlock(&receiver.lock);
}

void av_receiver_forget(void)
{
	av_descriptor_drop(&receiver.watcher.fd, AV_FD_SOCKET);
	receiver = (struct receiver){.watcher.fd = -1};
}

uint32_t av_receiver_capacity(uint32_t mtu)
{
	return av_load(&receiver.buffer_bytes) / (2 * mtu + PACKET_CHARGE);
}

/* A program may exit as soon as it has seen a message, and the sender still needs its ACK. */
__attribute__((destructor)) static void acknowledge_before_exit(void)
{
	uint64_t deadline = av_now() + EXIT_TIMEOUT;

	if (!av_load(&receiver.packet_at) || !av_lock_by(&receiver.lock, deadline))
		return;
	av_release_acks(&receiver.held, deadline);
	av_unlock(&receiver.lock);
}
