/* Keeps the other threads of this process from writing to pages while they move. */
#pragma once

#include <signal.h>

#include "memory/kernel.h"

struct av_process_facts {
	bool alone; /* the caller is the program's only thread, and the engine our only one */
	bool foreign_pins; /* io_uring, VFIO or a real adapter holds some of our pages */
	bool locks_memory;
};

struct av_guard_state {
	struct av_range pages;
	int faults_fd; /* -1 if the engine is parked instead */
	uint64_t signals;
};

struct av_process_facts av_process_facts(void);
bool av_userfaultfd_works(void);

/*
 * From a successful call until av_unguard, signals are blocked and the caller must write to nothing
 * but its stack. The first makes writers wait. The second needs facts.alone, and stops the engine,
 * so that the pages may even vanish for a while.
 */
bool av_guard_writes(struct av_guard_state *guard, struct av_range pages);
bool av_guard_alone(struct av_guard_state *guard, uint64_t patience);
void av_unguard(struct av_guard_state *guard);

/* Rises before and after each av_guard_writes, which may make a system call fail with EFAULT. */
extern _Atomic uint32_t av_guard_count;

void av_guard_forget(void);
