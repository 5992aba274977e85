/* Standing in for a child: passing signals on to it, and ending as it did. */
#pragma once

#include <signal.h>
#include <sys/types.h>

/* Before the fork: blocks all but the signals of job control. The child restores `inherited`. */
void av_block_forwarded_signals(sigset_t *signals, sigset_t *inherited);
/* Returns the child's wait status. SIGCHLD must not be ignored. */
int av_wait_and_forward(pid_t child, const sigset_t *signals);
/* Ends by that signal, without a core. If that fails, returns the shell's status for it. */
int av_die_by(int number);
