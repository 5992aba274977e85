/* The little of Barrelfish that its verbs code uses beside the verbs. */
#include <mlx4ib.h>

#include "os/clock.h"

u64 dest_addr;
u32 dest_rkey;
u32 dest_qp_num;
u16 dest_lid;

cycles_t rdtsc(void)
{
	return av_now();
}

errval_t sys_debug_get_tsc_per_ms(cycles_t *ticks)
{
	*ticks = AV_MILLISECOND;
	return SYS_ERR_OK;
}
