/* What code written for Barrelfish's mlx4 port expects around the verbs. */
#ifndef ANYVERBS_MLX4IB_H
#define ANYVERBS_MLX4IB_H

#include <stdio.h>
#include <string.h>

#include <barrelfish/sys_debug.h>
#include <rdma/ib_verbs.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The kernel's version only silences a warning. Code that relies on it does need the zero. */
#define uninitialized_var(name) name = 0

/* The peer. The program may assign these, or define them itself; the library never reads them. */
extern u64 dest_addr;
extern u32 dest_rkey;
extern u32 dest_qp_num;
extern u16 dest_lid;

#ifdef __cplusplus
}
#endif

#endif
