/*
 * Threads of ours inside another's program. They block all signals, and do not keep the process
 * alive: it ends with the program's last thread, as it would without us.
 */
#pragma once

/* Both return 0 or an errno. The thread is detached. */
int av_start_own_thread(const char *name, void (*body)(void *argument), void *argument);
/* For a body that calls the program's code, and so needs a stack of the usual size. */
int av_start_callback_thread(const char *name, void (*body)(void *argument), void *argument);

/* How many threads of this process are ours. Never more than exist. */
unsigned av_own_threads(void);
