/* The IP multicast groups that this process's QPs are in. Calls need av_device_lock. */
#pragma once

#include "topology/ports.h"

/* Counts one member more or less. Returns 0 or an errno. */
int av_group_change(const struct av_port *port, const union ibv_gid *gid, bool member);
void av_groups_forget(void);
