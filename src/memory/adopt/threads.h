/* What /proc says of our threads, during a hold. directory is the process's open task directory. */
#pragma once

#include "os/util.h"

/* As in its stat file; 'X' if it has gone. */
char av_thread_state(int directory, int id);

/* Whether the kernel runs it, for io_uring or vhost. An interruption would fail its request. */
bool av_is_kernel_worker(int directory, int id);
/* Whether each of those sleeps. They go on sleeping for as long as all other threads are held. */
bool av_workers_are_idle(int directory);
