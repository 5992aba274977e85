/* I/O and futexes in and beside memory that is registered, deregistered and forked meanwhile. */
#pragma once

/* One round, of a kind and a layout that the thread's seed decides. */
void run_local_io(void);
