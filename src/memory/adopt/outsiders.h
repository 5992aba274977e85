/*
 * Another process of the job may be copying to or from our pages with process_vm_writev or
 * process_vm_readv, as MPI libraries do. It cannot be held, so it repeats a call that met a move.
 */
#pragma once

#include <sys/types.h>

#include "os/util.h"

/* Not under the registry's lock. */
void av_outsiders_start(void);
/* In a forked child. */
void av_outsiders_forget(void);

/* Before and after each move of our pages. */
void av_outsiders_step(void);

/* Around such a call to that process. The first waits for a move to end. */
uint32_t av_before_foreign_copy(pid_t target);
bool av_foreign_copy_met_move(pid_t target, uint32_t before);
