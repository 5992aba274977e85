/* A member of the fabric as the late side of a wait: see timing.c. */
#pragma once

#include "device/timing.h"
#include "ipc/peer.h"

/* peer is NULL for a process that cannot be observed. */
struct av_late_side av_late_program(struct av_peer *peer);
/* For an answer from the peer's engine, which our own engine has to take. */
struct av_late_side av_late_engine(struct av_peer *peer);

/* Until the end of the block, peers see this process as being inside a slow call of ours. */
#define AV_SLOW_CALL                                                                     \
	__attribute__((cleanup(av_slow_call_end), unused)) _Atomic uint32_t *slow_call = \
		av_slow_call_begin()

_Atomic uint32_t *av_slow_call_begin(void);
void av_slow_call_end(_Atomic uint32_t **calls);
