/* Barrelfish's clock. Here a tick is a nanosecond. */
#ifndef ANYVERBS_BARRELFISH_SYS_DEBUG_H
#define ANYVERBS_BARRELFISH_SYS_DEBUG_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef uint64_t cycles_t;
typedef uintptr_t errval_t;

#define SYS_ERR_OK 0

cycles_t rdtsc(void);
errval_t sys_debug_get_tsc_per_ms(cycles_t *ticks);

#ifdef __cplusplus
}
#endif

#endif
