/* The life of a link, and waiting on it. */
#include "scif/link.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "os/clock.h"
#include "os/descriptor.h"
#include "scif/errors.h"

/* About what it costs to sleep and be woken. */
#define SPIN_TIME (20 * AV_MICROSECOND)

int channel_create(void)
{
	int fd = memfd_create("anyverbs-scif", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd >= 0 && (ftruncate(fd, sizeof(struct channel)) ||
			fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL))) {
		av_close(fd);
		return -1;
	}
	return fd;
}

struct channel *channel_map(int fd)
{
	struct stat status;

	if (syscall(SYS_fstat, fd, &status) || status.st_size != sizeof(struct channel))
		return NULL;
	return av_map_shared(fd, sizeof(struct channel));
}

void channel_unmap(struct channel *channel)
{
	av_unmap_shared(channel, sizeof(*channel));
}

struct link *link_create(struct av_peer *peer, struct channel *channel, bool is_caller)
{
	struct link *link = channel ? calloc(1, sizeof(*link)) : NULL;

	if (!link) {
		channel_unmap(channel);
		av_peer_put(peer);
		return NULL;
	}
	link->references = 1;
	link->peer = peer;
	link->channel = channel;
	link->mine = is_caller ? &channel->caller : &channel->callee;
	link->theirs = is_caller ? &channel->callee : &channel->caller;
	link->socket = link->watcher.fd = -1;
	pthread_mutex_init(&link->socket_lock, NULL);
	pthread_mutex_init(&link->sending, NULL);
	pthread_mutex_init(&link->receiving, NULL);
	pthread_mutex_init(&link->windows_lock, NULL);
	av_list_init(&link->late);
	return link;
}

void link_hold(struct link *link)
{
	link->references++;
}

void link_put(struct link *link)
{
	int saved = errno;

	if (!link || --link->references)
		return;
	channel_unmap(link->channel);
	av_peer_put(link->peer);
	free(link);
	errno = saved;
}

static void socket_hung_up(struct av_watcher *watcher, uint32_t events AV_UNUSED)
{
	struct link *link = av_container(watcher, struct link, watcher);

	link->hung_up = true;
	ring_bell(link->mine);
}

int link_watch(struct link *link)
{
	link->watcher = (struct av_watcher){link->socket, socket_hung_up};
	return av_engine_watch(&link->watcher, EPOLLHUP | EPOLLONESHOT);
}

/* Closing is not enough for POLLHUP, since a forked child may hold either end. */
static void shut_socket(const struct link *link)
{
	if (av_descriptor_is_ours(link->socket, AV_FD_ENDPOINT))
		shutdown(link->socket, SHUT_RDWR);
}

void link_hang_up(struct link *link)
{
	socket_hung_up(&link->watcher, 0);
	pthread_mutex_lock(&link->socket_lock);
	shut_socket(link);
	pthread_mutex_unlock(&link->socket_lock);
}

static void drain_socket(const struct link *link)
{
	char token;

	if (av_descriptor_is_ours(link->socket, AV_FD_ENDPOINT))
		while (syscall(SYS_recvfrom, link->socket, &token, 1L, MSG_DONTWAIT, NULL, NULL) >
		       0)
			continue;
}

void link_shut(struct link *link)
{
	av_timer_cancel(&link->timeout);
	av_engine_unwatch(&link->watcher);
	link->mine->closed = true;
	pthread_mutex_lock(&link->socket_lock);
	/* Unread tokens would keep POLLOUT from a refused caller, and later show as POLLERR. */
	drain_socket(link);
	shut_socket(link);
	drain_socket(link);
	link->socket = -1;
	pthread_mutex_unlock(&link->socket_lock);
	ring_bell(link->mine);
	ring_bell(link->theirs);
}

bool link_decide(struct link *link, enum verdict verdict)
{
	uint32_t pending = PENDING;

	if (!atomic_compare_exchange_strong(&link->channel->verdict, &pending, verdict))
		return false;
	ring_bell(&link->channel->caller);
	return true;
}

int link_report_reset(const struct link *link, const char *call)
{
	if (link->mine->closed || link->theirs->closed)
		return refuse(call, SCIF_CLOSED, link->remote.node, link->remote.port);
	return refuse(call, SCIF_PEER_GONE, link->remote.node, link->remote.port,
		      link_peer_pid(link));
}

int link_note_reset(const struct link *link, const char *call)
{
	if (!link->mine->closed && !link->theirs->closed)
		note(call, SCIF_PEER_GONE, link->remote.node, link->remote.port,
		     link_peer_pid(link));
	return ECONNRESET;
}

bool sleep_on(_Atomic uint32_t *futex, uint32_t value)
{
	return !syscall(SYS_futex, futex, FUTEX_WAIT, value, NULL, NULL, 0) || errno != EINTR;
}

void wake_all(_Atomic uint32_t *futex)
{
	atomic_fetch_add(futex, 1);
	syscall(SYS_futex, futex, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

/*
 * A sleeper counts itself and then tests its condition; a ringer has changed the condition and then
 * reads the count. All four are sequentially consistent, so one sees the other.
 */
void ring_bell(struct side *side)
{
	if (atomic_load(&side->sleepers))
		wake_all(&side->bell);
}

bool link_await(struct link *link, bool (*ready)(const struct link *link, uint32_t argument),
		uint32_t argument)
{
	bool undisturbed = true;

	for (uint64_t end = av_now() + SPIN_TIME; av_now() < end; av_cpu_relax())
		if (ready(link, argument))
			return true;
	link->mine->sleepers++;
	while (undisturbed) {
		uint32_t bell = link->mine->bell;

		if (ready(link, argument) || link_is_broken(link))
			break;
		undisturbed = sleep_on(&link->mine->bell, bell);
	}
	link->mine->sleepers--;
	return undisturbed;
}
