/* Time, in nanoseconds of CLOCK_MONOTONIC. */
#pragma once

#include <stdint.h>
#include <time.h>

#define AV_MICROSECOND UINT64_C(1000)
#define AV_MILLISECOND UINT64_C(1000000)
#define AV_SECOND UINT64_C(1000000000)
#define AV_NEVER UINT64_MAX

static inline uint64_t av_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * AV_SECOND + (uint64_t)now.tv_nsec;
}

static inline struct timespec av_timespec(uint64_t nanoseconds)
{
	return (struct timespec){(time_t)(nanoseconds / AV_SECOND),
				 (long)(nanoseconds % AV_SECOND)};
}
