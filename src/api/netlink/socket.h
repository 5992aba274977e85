/* A NETLINK_RDMA socket. The calls are the system's, but return a negative errno. */
#pragma once

#include <sys/socket.h>

#include "os/emulated_file.h"

/* As socket. */
int av_netlink_open(int type);
/* As av_file_get, for such a socket only. */
struct av_file *av_netlink_get(int fd);

int av_netlink_bind(struct av_file *file, const struct sockaddr *address, socklen_t length);
int av_netlink_name(struct av_file *file, struct sockaddr *address, socklen_t *length);
int av_netlink_option(int level, int name, void *value, socklen_t *length);
ssize_t av_netlink_send(struct av_file *file, const struct msghdr *message);
/* For the holder of the token. */
ssize_t av_netlink_receive(struct av_file *file, struct msghdr *message, int flags);
