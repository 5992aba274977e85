/* The commands of RDMA netlink that read something. Those that change a device are refused. */
#pragma once

#include "api/netlink/message.h"

/* Queues all that answers the request. */
void av_netlink_run(struct av_file *file, uint32_t port_id, const struct nlmsghdr *request);
