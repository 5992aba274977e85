/* The consumer's ends of lanes. */
#pragma once

#include "device/cq.h"

void av_inlets_after_fork(void);
/* The offset of a new lane from that member, or 0. No lock is held. */
uint32_t av_inlet_open(struct av_cq *cq, av_member_id member);
/* Collects from a member that is gone, and frees its lanes. */
void av_inlets_close(av_member_id member);

/* As in struct av_link. */
bool av_inlets_pending(struct av_cq *cq);
void av_inlets_collect(struct av_cq *cq);
void av_inlets_collect_all(void);
void av_inlets_forget(struct av_cq *cq);
