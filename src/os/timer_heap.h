/*
 * Armed timers, earliest first: a pairing heap, so that arming never allocates. The caller locks.
 */
#pragma once

#include "os/engine.h"

void av_heap_insert(struct av_timer **root, struct av_timer *timer);
void av_heap_remove(struct av_timer **root, struct av_timer *timer);
