/*
 * A device or a socket of the kernel's that we stand in for, and that delivers whole messages.
 *
 * The program holds the reading end of a pipe. So poll, dup, close, blocking and cancellation need
 * no help, and every other call fails, after which libc's hook looks here. The pipe holds one byte,
 * the token, while a message waits. Whoever reads the token owns the oldest message.
 */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "os/engine.h"
#include "os/list.h"

#define AV_FILE_TOKEN 0xa7

struct av_file;

/* The first three are as the system calls, but return a negative errno. read has the token. */
struct av_file_ops {
	ssize_t (*write)(struct av_file *file, const void *data, size_t length);
	ssize_t (*read)(struct av_file *file, void *buffer, size_t size);
	int (*ioctl)(struct av_file *file, unsigned long request, void *argument); /* or NULL */
	void (*destroy)(struct av_file *file);
};

struct av_file_message {
	struct av_list node;
	size_t length;
	_Alignas(8) uint8_t bytes[];
};

struct av_file {
	const struct av_file_ops *ops;
	struct av_watcher writing_end;
	struct av_list messages;
	dev_t device;
	ino_t inode;
	unsigned users, waiting;
};

/* Guards the files, and whatever their owners keep with them. */
extern pthread_mutex_t av_files_lock;

/* Takes O_CLOEXEC and O_NONBLOCK. Gives the descriptor, or destroys the file and gives -1. */
int av_file_open(struct av_file *file, const struct av_file_ops *ops, int flags);
/* NULL for a descriptor that is not ours, for which it takes no lock. Both keep errno. */
struct av_file *av_file_get(int fd);
void av_file_put(struct av_file *file);
/* Under the lock. Gives each open file of one kind in turn; *position starts at 0. */
struct av_file *av_file_next(const struct av_file_ops *ops, unsigned *position);

/* Zeroed, for free(). NULL when memory is short. */
struct av_file_message *av_file_message_make(size_t length);
/* Under the lock. It takes the message, and drops it if too many are unread. */
void av_file_deliver(struct av_file *file, struct av_file_message *message);

/* Reads the token, for a call other than read. Returns 0 or an errno. */
int av_file_await_token(int fd, bool may_block);
/* For the holder of the token. */
const struct av_file_message *av_file_oldest(struct av_file *file);
void av_file_return_token(struct av_file *file, bool consumed);

/* Ends a call on a file: puts it, and turns a negative errno into -1. */
ssize_t av_file_finish(struct av_file *file, ssize_t result);
