/* The members of multicast groups on this host: one table that the whole fabric shares. */
#pragma once

#include "device/qp.h"

void av_groups_after_fork(void);
/* As in struct av_link. */
int av_group_changed(struct av_qp *qp, const union ibv_gid *group, bool member);
/*
 * The QP number of the first member at or after *position, which then names it; 0 if none is left.
 */
uint32_t av_group_next(const union ibv_gid *group, uint32_t *position);
/* Gives the group of each member in turn, so a group may come twice. *position starts at 0. */
bool av_group_list(union ibv_gid *group, uint32_t *position);
