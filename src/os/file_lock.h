/*
 * Locks on single bytes of a file. They belong to the open file where the kernel has such locks.
 * gVisor has only the older kind, which belongs to the process: it does not show to the process
 * that holds it, and closing any descriptor of the file releases it.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* type is F_RDLCK, F_WRLCK or F_UNLCK. It does not wait. False with errno. */
bool av_lock_byte(int fd, short type, off_t byte);
/* Whether another owner holds the byte: 1 or 0, or -1 with errno. */
int av_byte_is_locked(int fd, off_t byte);
/* Whether locks are of the older kind. It is known once either call has been made. */
bool av_locks_belong_to_process(void);
