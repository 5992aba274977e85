/* The socket beside the device, the watch for hangs, and which failures have an excuse. */
#include "soak/session.h"

#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

/* In beats, so that the time in which we did not run does not count. */
#define TIMEOUT_BEATS (TIMEOUT_MS / BEAT_MS)
#define LAPSE_MS 4000 /* longer than any stop */
#define LONGEST_NAP_US 4000

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct session *sessions;

void begin_session(struct session *s)
{
	s->began_ms = now_ms();
	s->flap_edges = board->flap_edges;
	next_step(s, "greeting");
	pthread_mutex_lock(&lock);
	s->next = sessions;
	sessions = s;
	pthread_mutex_unlock(&lock);
}

void end_session(struct session *s)
{
	struct session **link = &sessions;

	leave(s);
	close(s->socket);
	pthread_mutex_lock(&lock);
	while (*link != s)
		link = &(*link)->next;
	*link = s->next;
	pthread_mutex_unlock(&lock);
}

unsigned count_sessions(void)
{
	unsigned count = 0;

	pthread_mutex_lock(&lock);
	for (const struct session *s = sessions; s; s = s->next)
		count++;
	pthread_mutex_unlock(&lock);
	return count;
}

void describe(const struct session *s)
{
	fprintf(stderr,
		"session %" PRIx64
		" of kind %d, API %d, as %s of worker %u (%s, --memory %s%s): %s for %u ms\n",
		s->seed, s->kind, s->api, s->is_target ? "target" : "requester", s->peer,
		host_of(s->peer) == host_of(self) ? "local" : "wire", memory_of(s->peer),
		is_mlx5(s->peer) ? " --as mlx5" : "", s->step, s->idle_beats * BEAT_MS);
}

void watch_sessions(void)
{
	struct station *station = &board->stations[self];
	bool hung = false;

	if (now_ms() - station->beat_ms > LAPSE_MS)
		station->lapse_ms = now_ms();
	station->beat_ms = now_ms();
	pthread_mutex_lock(&lock);
	/* If it waits for the peer, the peer's own watch should speak first. */
	for (struct session *s = sessions; s; s = s->next)
		hung |= ++s->idle_beats > (s->in_swap ? 2 : 1) * TIMEOUT_BEATS;
	for (const struct session *s = sessions; s && hung; s = s->next)
		describe(s);
	if (hung)
		fail_with("a session hangs");
	pthread_mutex_unlock(&lock);
}

void next_step(struct session *s, const char *step)
{
	s->step = step;
	s->idle_beats = 0;
}

bool swap(struct session *s, const void *ours, void *theirs, size_t size)
{
	if (send(s->socket, ours, size, MSG_NOSIGNAL) < 0)
		return false;
	s->in_swap = true;
	ssize_t got = recv(s->socket, theirs, size, 0);

	s->idle_beats = 0;
	s->in_swap = false;
	return got == (ssize_t)size;
}

bool meet(struct session *s)
{
	char ours = 0, theirs;

	return swap(s, &ours, &theirs, 1);
}

void leave(struct session *s)
{
	shutdown(s->socket, SHUT_RDWR);
}

bool is_alone(struct session *s)
{
	return board->stations[s->peer].life != s->peer_life ||
	       poll(&(struct pollfd){.fd = s->socket, .events = POLLRDHUP}, 1, 0) > 0;
}

bool should_give_up(struct session *s)
{
	return !is_hasty(s) && is_alone(s);
}

bool has_met_flap(const struct session *s)
{
	return s->flap_edges % 2 || s->flap_edges != board->flap_edges;
}

static bool has_lapsed(unsigned worker, uint64_t since_ms)
{
	const struct station *station = &board->stations[worker];
	uint64_t beat_ms = station->beat_ms;

	return now_ms() > beat_ms + LAPSE_MS || station->lapse_ms >= since_ms;
}

void excuse(struct session *s, const char *what, int code, bool is_timeout)
{
	if (is_alone(s))
		return;
	bool starved = has_lapsed(self, s->began_ms) || has_lapsed(s->peer, s->began_ms);

	if (!is_timeout || !(is_hasty(s) || starved)) {
		describe(s);
		fail_with("%s (%d) with no excuse", what, code);
	}
	(*(is_hasty(s) ? &board->hasty_timeouts : &board->starved_timeouts))++;
	leave(s);
}

bool await_briefly(int descriptor)
{
	return is_readable(descriptor, 20);
}

void nap(unsigned *round)
{
	unsigned length_us = 30U << (*round < 10 ? *round : 10);

	if ((*round)++)
		usleep(length_us < LONGEST_NAP_US ? length_us : LONGEST_NAP_US);
	else
		sched_yield();
}
