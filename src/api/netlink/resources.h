/* The commands behind `rdma resource`. Both return 0 or an errno. */
#pragma once

#include "api/netlink/message.h"

int av_netlink_count_resources(struct av_exchange *exchange);
/* EOPNOTSUPP if the command lists no kind of resource. */
int av_netlink_list_resources(struct av_exchange *exchange, unsigned command);
