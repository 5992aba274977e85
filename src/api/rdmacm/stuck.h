/* Notices a thread that librdmacm has put to sleep over an event that was never acknowledged. */
#pragma once

#include <stdint.h>

/* The calling thread may now wait for that many acknowledgements. Under av_cm_lock. */
void av_ucm_watch_wait(const char *call, uint64_t uid, uint32_t events);
void av_ucm_forget_waits(void);
