/* Telling every member that a shared table has changed. It reaches one that is stopped, too. */
#pragma once

#include <stdint.h>

/* The handler runs on the engine thread, with no lock held. It stays installed after fork. */
void av_on_notice(void (*handler)(void));
/* Needs a join. Returns once each member's handler has run, but waits no longer than timeout. */
void av_notify_members(uint64_t timeout);

/* For handshake.c. */
void av_notice_arrived(void);
