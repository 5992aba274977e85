/* Watching, pausing and refusing what the device asks of the kernel. */
#pragma once

#include <sys/syscall.h>

#include "support/harness.h"

/* Runs hook once, in the calling thread, just before the next syscall() of that number. */
void before_call(long number, void (*hook)(void));
/* How many calls of process_vm_writev and process_vm_readv have moved bytes so far. */
uint64_t attach_calls(void);

/* By seccomp, in all threads and in the children that are spawned afterwards. */
void refuse_call(int number, int error);
void kill_for_call(int number);
void refuse_attach(void);
/* Refuses what Linux 5.10 lacks: PROCMAP_QUERY and MADV_POPULATE_*. */
void imitate_old_kernel(void);

/* How many bytes of the range are shared mappings of a pages file. */
size_t adopted_bytes(const void *pages, size_t length);
/* How many bytes of huge pages the mappings in the range have. */
size_t huge_bytes(const void *pages, size_t length);
/* The memory that our pages file holds. */
size_t pages_file_bytes(void);
/* Whether the device's thread is the only other one. TSan adds a third. */
bool is_alone(void);
