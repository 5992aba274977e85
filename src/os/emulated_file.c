/*
 * The table of emulated files, their pipes and their queues. The calls are raw, since we hook libc.
 */
#include "os/emulated_file.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "os/descriptor.h"
#include "os/fork.h"

#define MAX_FILES 1024
#define MAX_UNREAD 200000

pthread_mutex_t av_files_lock = PTHREAD_MUTEX_INITIALIZER;

/* Without the lock an inode is only a hint, which rules out the program's own pipes. */
static struct slot {
	_Atomic ino_t inode;
	struct av_file *file;
} slots[MAX_FILES];
static _Atomic unsigned slots_used;

/* The program may have closed our end too, and reused its number. */
static bool has_writing_end(const struct av_file *file)
{
	struct stat status;

	return !syscall(SYS_fstat, file->writing_end.fd, &status) && status.st_ino == file->inode &&
	       status.st_dev == file->device;
}

static bool is_closed(const struct av_file *file)
{
	struct pollfd end = {.fd = file->writing_end.fd, .events = POLLOUT};

	return !has_writing_end(file) ||
	       (syscall(SYS_ppoll, &end, 1L, &(struct timespec){0}, NULL, 0L) > 0 &&
		end.revents & (POLLERR | POLLHUP));
}

void av_file_put(struct av_file *file)
{
	int saved = errno;

	pthread_mutex_lock(&av_files_lock);
	bool last = !--file->users;

	pthread_mutex_unlock(&av_files_lock);
	if (last) {
		av_list_each(node, &file->messages)
			free(av_container(node, struct av_file_message, node));
		if (has_writing_end(file))
			av_close(file->writing_end.fd);
		file->ops->destroy(file);
	}
	errno = saved;
}

static void reap_closed(void)
{
	for (struct slot *slot = slots; slot < slots + av_load(&slots_used); slot++) {
		pthread_mutex_lock(&av_files_lock);
		struct av_file *file = slot->file && is_closed(slot->file) ? slot->file : NULL;

		if (file) {
			slot->file = NULL;
			av_store(&slot->inode, 0);
		}
		pthread_mutex_unlock(&av_files_lock);
		if (file) {
			av_engine_unwatch(&file->writing_end);
			av_file_put(file);
		}
	}
}

static void on_writing_end(struct av_watcher *watcher AV_UNUSED, uint32_t events)
{
	if (events & (EPOLLERR | EPOLLHUP))
		reap_closed();
}

static void forget_parent(void)
{
	for (struct slot *slot = slots; slot < slots + av_load(&slots_used); slot++) {
		if (slot->file && has_writing_end(slot->file))
			av_close(slot->file->writing_end.fd);
		slot->file = NULL;
		av_store(&slot->inode, 0);
	}
	pthread_mutex_init(&av_files_lock, NULL);
}

static int make_pipe(struct av_file *file, int flags, int *fd)
{
	struct stat status;
	int ends[2];

	if (syscall(SYS_pipe2, ends, O_CLOEXEC | O_NONBLOCK))
		return errno;
	*fd = ends[0];
	file->writing_end.fd = av_descriptor_claim(ends[1], AV_FD_EVENTS);
	if (file->writing_end.fd < 0 || syscall(SYS_fstat, *fd, &status) ||
	    syscall(SYS_fcntl, *fd, F_SETFL, flags & O_NONBLOCK) ||
	    syscall(SYS_fcntl, *fd, F_SETFD, flags & O_CLOEXEC ? FD_CLOEXEC : 0))
		return errno;
	file->device = status.st_dev;
	file->inode = status.st_ino;
	return 0;
}

static int enter_table(struct av_file *file)
{
	unsigned index = 0;

	pthread_mutex_lock(&av_files_lock);
	while (index < MAX_FILES && slots[index].file)
		index++;
	if (index < MAX_FILES) {
		slots[index].file = file;
		av_store(&slots[index].inode, file->inode);
		av_store(&slots_used, AV_MAX(av_load(&slots_used), index + 1));
	}
	pthread_mutex_unlock(&av_files_lock);
	return index < MAX_FILES ? 0 : EMFILE;
}

int av_file_open(struct av_file *file, const struct av_file_ops *ops, int flags)
{
	static const struct av_fork_handlers handlers = {.child = forget_parent};
	int fd = -1;

	av_on_fork(AV_FORK_FILES, &handlers);
	/* What a closed file held must be free by now, whether or not the engine has run. */
	reap_closed();
	*file = (struct av_file){
		.ops = ops, .writing_end = {.fd = -1, .ready = on_writing_end}, .users = 1};
	av_list_init(&file->messages);

	int error = make_pipe(file, flags, &fd);

	/* gVisor tells of the last reader's close only those who wait to write. */
	error = error ?: av_engine_watch(&file->writing_end, EPOLLOUT | EPOLLET);
	error = error ?: enter_table(file);
	if (!error)
		return fd;
	av_engine_unwatch(&file->writing_end);
	av_close(file->writing_end.fd);
	av_close(fd);
	ops->destroy(file);
	errno = error;
	return -1;
}

struct av_file *av_file_get(int fd)
{
	unsigned used = av_load(&slots_used);
	struct av_file *file = NULL;
	struct stat status;
	int saved = errno;
	bool is_pipe = used && !syscall(SYS_fstat, fd, &status) && S_ISFIFO(status.st_mode);

	errno = saved;
	for (struct slot *slot = slots; is_pipe && !file && slot < slots + used; slot++) {
		if (av_load(&slot->inode) != status.st_ino)
			continue;
		pthread_mutex_lock(&av_files_lock);
		if (av_load(&slot->inode) == status.st_ino && slot->file &&
		    slot->file->device == status.st_dev) {
			file = slot->file;
			file->users++;
		}
		pthread_mutex_unlock(&av_files_lock);
	}
	return file;
}

struct av_file *av_file_next(const struct av_file_ops *ops, unsigned *position)
{
	while (*position < av_load(&slots_used)) {
		struct av_file *file = slots[(*position)++].file;

		if (file && file->ops == ops)
			return file;
	}
	return NULL;
}

ssize_t av_file_finish(struct av_file *file, ssize_t result)
{
	av_file_put(file);
	if (result >= 0)
		return result;
	errno = (int)-result;
	return -1;
}

struct av_file_message *av_file_message_make(size_t length)
{
	struct av_file_message *message = calloc(1, sizeof(*message) + length);

	if (message)
		message->length = length;
	return message;
}

/*
 * No SIGPIPE can strike: the caller is in a call on this file, or is the engine, which blocks it.
 */
static void post_token(const struct av_file *file)
{
	if (has_writing_end(file))
		syscall(SYS_write, file->writing_end.fd, &(uint8_t){AV_FILE_TOKEN}, 1L);
}

void av_file_deliver(struct av_file *file, struct av_file_message *message)
{
	if (file->waiting == MAX_UNREAD) {
		free(message);
		return;
	}
	av_list_append(&file->messages, &message->node);
	if (!file->waiting++)
		post_token(file);
}

int av_file_await_token(int fd, bool may_block)
{
	struct pollfd end = {.fd = fd, .events = POLLIN};
	uint8_t token;

	if (!may_block && poll(&end, 1, 0) <= 0)
		return EAGAIN;

	/* Unlike read, this is not hooked, and it can be cancelled. */
	ssize_t length = readv(fd, &(struct iovec){&token, 1}, 1);

	return length > 0 ? 0 : length ? errno : EBADF;
}

const struct av_file_message *av_file_oldest(struct av_file *file)
{
	pthread_mutex_lock(&av_files_lock);
	struct av_list *node = file->messages.next;

	pthread_mutex_unlock(&av_files_lock);
	return av_container(node, struct av_file_message, node);
}

void av_file_return_token(struct av_file *file, bool consumed)
{
	pthread_mutex_lock(&av_files_lock);
	struct av_list *node = file->messages.next;

	if (consumed) {
		av_list_remove(node);
		free(av_container(node, struct av_file_message, node));
		file->waiting--;
	}
	if (file->waiting)
		post_token(file);
	pthread_mutex_unlock(&av_files_lock);
}
