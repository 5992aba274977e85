/* The consumer's ends of rings. */
#pragma once

#include "device/cq.h"

void av_consumers_after_fork(void);
/* The offset of a new ring from that member, or 0. No lock is held. */
uint32_t av_consumer_open(struct av_cq *cq, av_member_id member);
/* Collects from a member that is gone, and frees its rings. */
void av_consumers_close(av_member_id member);

/* As in struct av_link. */
void av_consumers_collect_all(void);
