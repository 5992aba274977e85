/* /dev/infiniband/umadN, as the stock libibumad uses it. */
#pragma once

#define AV_UMAD_PATH "/dev/infiniband/umad"

/* As open. number is what follows AV_UMAD_PATH. */
int av_umad_open(const char *number, int flags);
