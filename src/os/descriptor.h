/*
 * Descriptors that we keep inside another's program, which may close them all and reuse their
 * numbers. Each is marked, and checked before use. Nothing here is a cancellation point.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "os/sparse.h"

enum av_descriptor_kind {
	AV_FD_POLL,
	AV_FD_TIMER,
	AV_FD_EVENTS,
	AV_FD_SOCKET,
	AV_FD_ROSTER,
	AV_FD_MEMORY,   /* an arena or a pages file */
	AV_FD_ENDPOINT, /* of SCIF */
	AV_FD_KEPT,     /* see kept.h */
};

/* Marks a new descriptor and moves it above stderr. Returns its number, or -1 with errno if given
 * -1. */
int av_descriptor_claim(int fd, enum av_descriptor_kind kind);
/* Costs a system call. */
bool av_descriptor_is_ours(int fd, enum av_descriptor_kind kind);
/*
 * For a descriptor of the data path, which cannot afford that call each time. Linux gives out the
 * lowest free number, so a high one is not reused until hundreds of files have been opened. That
 * takes longer than a check of it is trusted.
 */
int av_descriptor_move_high(int fd);
bool av_descriptor_is_trusted(int fd, enum av_descriptor_kind kind, _Atomic uint64_t *until);
/* For a forked child, which cannot trust its lists: closes all that were claimed as sockets. */
void av_descriptor_drop_sockets(void);
/* Closes it if it is still ours, and sets *fd to -1. */
void av_descriptor_drop(int *fd, enum av_descriptor_kind kind);
/*
 * close() that keeps errno, and ignores -1. ThreadSanitizer does not see it, so it must not see the
 * engine's other calls on that descriptor either: make them with syscall().
 */
void av_close(int fd);
