/* The descriptors of event channels. */
#include "api/rdmacm/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "api/rdmacm/device.h"
#include "api/rdmacm/resources.h"
#include "api/rdmacm/stuck.h"
#include "device/outages.h"
#include "diag/watch/resources.h"
#include "ipc/fabric.h"
#include "link/links.h"
#include "os/clock.h"
#include "os/descriptor.h"
#include "os/engine.h"
#include "os/fork.h"
#include "os/scratch.h"

#define BUCKETS 256

static struct av_list channels[BUCKETS];
/* An epoll set of the writing ends, each of which shows an error once its last reader is closed. */
static struct av_watcher closings = {.fd = -1};

struct av_ucm_channel *av_ucm_channel_make(void)
{
	struct av_ucm_channel *channel = calloc(1, sizeof(*channel));

	if (!channel)
		return NULL;
	channel->signal_fd = -1;
	channel->users = 1;
	sem_init(&channel->wake_up, 0, 0);
	av_list_init(&channel->events);
	av_list_init(&channel->objects);
	return channel;
}

struct av_ucm_channel *av_ucm_channel_find(const struct stat *status)
{
	if (closings.fd < 0)
		return NULL;
	av_list_each(node, &channels[status->st_ino % BUCKETS]) {
		struct av_ucm_channel *channel = av_container(node, struct av_ucm_channel, node);

		if (channel->inode == status->st_ino) {
			channel->users++;
			return channel;
		}
	}
	return NULL;
}

void av_ucm_channel_put(struct av_ucm_channel *channel)
{
	if (--channel->users)
		return;
	while (!av_list_empty(&channel->objects))
		av_ucm_object_destroy(
			av_container(channel->objects.next, struct av_ucm_object, node));
	sem_destroy(&channel->wake_up);
	free(channel);
}

/*
 * Programs close a channel after its last id, and take it that their event thread is waiting again
 * by then. On hardware it is, because teardown sleeps. Ours never would.
 */
void av_ucm_channel_await_reader(struct av_ucm_channel *channel)
{
	if (!channel->reader_away || !av_list_empty(&channel->objects) ||
	    pthread_equal(channel->reader, pthread_self()))
		return;
	uint64_t deadline = av_now() + av_tolerate(AV_CHANNEL_READER);

	for (unsigned round = 0; channel->reader_away && av_now() < deadline;) {
		pthread_mutex_unlock(&av_cm_lock);
		av_back_off(&round);
		pthread_mutex_lock(&av_cm_lock);
	}
	channel->reader_away = false;
}

void av_ucm_reap_channels(void)
{
	struct epoll_event event;

	while (epoll_wait(closings.fd, &event, 1, 0) == 1) {
		struct av_ucm_channel *channel = event.data.ptr;

		if (!(event.events & (EPOLLERR | EPOLLHUP)))
			continue;
		epoll_ctl(closings.fd, EPOLL_CTL_DEL, channel->signal_fd, NULL);
		close(channel->signal_fd);
		channel->signal_fd = -1;
		av_list_remove(&channel->node);
		av_ucm_channel_put(channel);
	}
}

bool av_ucm_is_end_of(int fd, ino_t inode)
{
	struct stat status;

	return !syscall(SYS_fstat, fd, &status) && status.st_mode == AV_RDMACM_MODE &&
	       status.st_ino == inode;
}

/* A thread of the program can bring an event to a channel that has just been closed. */
static bool write_without_sigpipe(int fd)
{
	sigset_t sigpipe, before;

	sigemptyset(&sigpipe);
	sigaddset(&sigpipe, SIGPIPE);
	pthread_sigmask(SIG_BLOCK, &sigpipe, &before);
	bool written = write(fd, "", 1) == 1;

	if (!written && errno == EPIPE)
		sigtimedwait(&sigpipe, NULL, &(struct timespec){0});
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return written;
}

/* One byte for each event lets an edge-triggered epoll see it. A full pipe is readable anyway. */
static void make_readable(struct av_ucm_channel *channel)
{
	/* The program may have closed our end too, and reused its number. */
	if (!av_ucm_is_end_of(channel->signal_fd, channel->inode))
		return;
	if (channel->users > 1 || av_on_engine_thread())
		channel->signals += write(channel->signal_fd, "", 1) == 1;
	else
		channel->signals += write_without_sigpipe(channel->signal_fd);
}

/* The descriptor may block, so this reads no more than is there. */
static void make_unreadable(struct av_ucm_channel *channel, int fd)
{
	char bytes[256];
	int waiting = 0;

	channel->signals = 0;
	if (channel->signal_fd >= 0)
		ioctl(channel->signal_fd, FIONREAD, &waiting);
	for (ssize_t got = 1; waiting > 0 && got > 0; waiting -= (int)got)
		got = read(fd, bytes, AV_MIN(sizeof(bytes), (size_t)waiting));
}

/* A sleeper takes the event, or settles the channel if it leaves without. */
void av_ucm_channel_signal(struct av_ucm_channel *channel)
{
	if (channel->sleepers)
		sem_post(&channel->wake_up);
	else
		make_readable(channel);
}

void av_ucm_channel_settle(struct av_ucm_channel *channel, int fd)
{
	bool waiting = !av_list_empty(&channel->events);

	if (waiting && !channel->signals)
		make_readable(channel);
	else if (!waiting && channel->signals && fd >= 0)
		make_unreadable(channel, fd);
}

static void on_closing(AV_UNUSED struct av_watcher *watcher, AV_UNUSED uint32_t events)
{
	pthread_mutex_lock(&av_cm_lock);
	av_ucm_reap_channels();
	pthread_mutex_unlock(&av_cm_lock);
}

static void forget_parent(void)
{
	av_ucm_forget_objects();
	av_ucm_forget_waits();
	if (closings.fd < 0)
		return;
	for (unsigned i = 0; i < BUCKETS; i++)
		av_list_each(node, &channels[i])
			close(av_container(node, struct av_ucm_channel, node)->signal_fd);
	close(closings.fd);
	closings.fd = -1;
}

static int watch_closings(void)
{
	if (closings.fd >= 0)
		return 0;
	for (unsigned i = 0; i < BUCKETS; i++)
		av_list_init(&channels[i]);
	closings = (struct av_watcher){.fd = epoll_create1(EPOLL_CLOEXEC), .ready = on_closing};
	if (closings.fd < 0)
		return errno;
	int error = av_engine_watch(&closings, EPOLLIN);

	if (error) {
		close(closings.fd);
		closings.fd = -1;
	}
	return error;
}

/* gVisor cannot change the mode of an anonymous pipe, but can that of a named one. */
static int open_named_pipe(int ends[2])
{
	AV_SCRATCH(char, path, PATH_MAX + NAME_MAX);
	int error = av_private_directory(path, PATH_MAX);

	if (error)
		return error;
	(void)snprintf(path + strlen(path), NAME_MAX, "/pipe-%d-%" PRIx64, getpid(), av_now());
	if (mkfifo(path, 0600))
		return errno;
	ends[0] = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	ends[1] = ends[0] < 0 ? -1 : open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
	error = ends[1] < 0 || fchmod(ends[0], AV_RDMACM_MODE & ~S_IFMT) ? errno : 0;
	unlink(path);
	if (error) {
		av_close(ends[0]);
		av_close(ends[1]);
	}
	return error;
}

/* gVisor also tells of the last reader's close only those who wait to write: hence *events. */
static int open_pipe(int ends[2], uint32_t *events)
{
	*events = 0;
	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK))
		return errno;
	if (!fchmod(ends[0], AV_RDMACM_MODE & ~S_IFMT))
		return 0;
	close(ends[0]);
	close(ends[1]);
	*events = EPOLLOUT | EPOLLET;
	return open_named_pipe(ends);
}

static bool prepare_pipe(const int ends[2], int flags, uint32_t events,
			 struct av_ucm_channel *channel)
{
	struct epoll_event event = {events, {.ptr = channel}};
	struct stat status;

	if (fstat(ends[0], &status) || fcntl(ends[0], F_SETFL, flags & O_NONBLOCK) ||
	    fcntl(ends[0], F_SETFD, flags & O_CLOEXEC ? FD_CLOEXEC : 0))
		return false;
	channel->inode = status.st_ino;
	channel->signal_fd = ends[1];
	return !epoll_ctl(closings.fd, EPOLL_CTL_ADD, ends[1], &event);
}

static int create_channel(int flags, int *fd)
{
	int ends[2], error = watch_closings();
	uint32_t events;

	if (error)
		return error;
	av_ucm_reap_channels();
	error = open_pipe(ends, &events);
	if (error)
		return error;
	struct av_ucm_channel *channel = av_ucm_channel_make();

	if (!channel || !prepare_pipe(ends, flags, events, channel)) {
		error = errno;
		if (channel)
			av_ucm_channel_put(channel);
		close(ends[0]);
		close(ends[1]);
		return error;
	}
	av_list_append(&channels[channel->inode % BUCKETS], &channel->node);
	*fd = ends[0];
	return 0;
}

int av_rdmacm_open(int flags)
{
	static const struct av_fork_handlers handlers = {.child = forget_parent};
	int fd = -1, cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	av_on_fork(AV_FORK_RDMACM, &handlers);
	av_cm_start(&av_ucm_client);
	av_describe_cm_ids = av_ucm_describe_ids;
	av_on_device_removal(av_ucm_device_removed);
	int error = av_start_device();

	if (!error) {
		pthread_mutex_lock(&av_cm_lock);
		error = create_channel(flags, &fd);
		pthread_mutex_unlock(&av_cm_lock);
	}
	pthread_setcancelstate(cancel_state, NULL);
	if (error)
		errno = error;
	return fd;
}
