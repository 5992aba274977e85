/* The slow half of the data path's lock. */
#include "os/lock.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "os/clock.h"

enum {
	SPIN_ROUNDS = 200,
	LONGEST_NAP_US = 200
};

void av_back_off(unsigned *round)
{
	if (++*round < SPIN_ROUNDS) {
		av_cpu_relax();
		return;
	}
	/* Sleep, as the other thread may need this CPU. A raw call is no cancellation point. */
	struct timespec nap = av_timespec(
		AV_MIN(*round - SPIN_ROUNDS + 1, (unsigned)LONGEST_NAP_US) * AV_MICROSECOND);

	syscall(SYS_nanosleep, &nap, NULL);
}

void av_lock_contended(struct av_lock *lock)
{
	unsigned round = 0;

	while (av_load(&lock->held) || !av_trylock(lock))
		av_back_off(&round);
}
