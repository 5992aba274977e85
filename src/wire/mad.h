/* Management datagrams. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

#define AV_MAD_BYTES 256
#define AV_MAD_QP 1
#define AV_MAD_QKEY 0x80010000U
