/* The copy of the adopted pages that a forked child gets. All under the registry's lock. */
#pragma once

#include <stdbool.h>

/* The slow part, which needs no lock of the program's. */
void av_snapshot_take(void);
bool av_snapshot_exists(void);

/*
 * Just before the system call, with signals blocked: brings the snapshot up to date, and may hold
 * the other threads. False if the child could not have all of it.
 */
bool av_snapshot_finish(void);
/* Just after it, in the parent, whatever the last function returned. It keeps errno. */
void av_snapshot_resume(bool has_child);
void av_snapshot_drop(void);

/* Just after it, in the child. */
void av_snapshot_restore(void);
