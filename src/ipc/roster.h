/* Joining and leaving the table of members. Private to ipc/; the caller serialises these. */
#pragma once

#include "ipc/fabric.h"

/* Takes a place, and sets av_fabric_self. Returns 0, or an errno after one line on stderr. */
int av_roster_enter(void);
/* From here on, others see this process as alive. Returns 0 or an errno. */
int av_roster_announce(void);
/* Undoes a join that failed. */
void av_roster_leave(void);
/* In a forked child. */
void av_roster_forget(void);
