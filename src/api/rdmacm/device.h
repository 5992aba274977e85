/* /dev/infiniband/rdma_cm, as the stock librdmacm uses it. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>
#include <sys/types.h>

#define AV_RDMACM_PATH "/dev/infiniband/rdma_cm"
/* Major 10, minor 58. librdmacm learns it by netlink, and insists that fstat agrees. */
#define AV_RDMACM_NUMBER 0x0a3a

/*
 * An event channel is the reading end of a pipe with this mode. So poll, dup and close need no
 * help, an ordinary write to it fails with EBADF, and fstat recognises it without any state of
 * ours.
 */
#define AV_RDMACM_MODE (S_IFIFO | S_ISVTX | S_IRUSR | S_IWUSR | S_IXOTH)

/* As open and write. status is the descriptor's own. */
int av_rdmacm_open(int flags);
ssize_t av_rdmacm_write(int fd, const struct stat *status, const void *data, size_t length);
