/* Lendable pages must stay shared through a fork, so the child gets a copy made just before it. */
#pragma once

/* All under the lock of memory/region/registry.h. */
void av_snapshot_take(void);
void av_snapshot_drop(void);
void av_snapshot_restore(void);
