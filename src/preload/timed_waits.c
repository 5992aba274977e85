/* Notes when a wait began, so that a hold does not make it longer: see memory/adopt/finish.h. */
#include <signal.h>
#include <sys/epoll.h>

#include "memory/adopt/finish.h"
#include "os/clock.h"
#include "preload/interpose.h"

#define TIMED_WAIT(name, parameters, arguments, is_timed)                        \
	AV_INTERPOSE(int, name, AV_UNWRAP parameters)                            \
	{                                                                        \
		if (!(is_timed))                                                 \
			return AV_NEXT(name) arguments;                          \
		av_timed_wait = (struct av_timed_wait){av_now(), (long)timeout}; \
                                                                                 \
		int result = AV_NEXT(name) arguments;                            \
                                                                                 \
		av_timed_wait.timeout = -1;                                      \
		return result;                                                   \
	}

TIMED_WAIT(epoll_wait, (int fd, struct epoll_event *events, int count, int timeout),
	   (fd, events, count, timeout), timeout > 0)
TIMED_WAIT(epoll_pwait,
	   (int fd, struct epoll_event *events, int count, int timeout, const sigset_t *mask),
	   (fd, events, count, timeout, mask), timeout > 0)
TIMED_WAIT(epoll_pwait2,
	   (int fd, struct epoll_event *events, int count, const struct timespec *timeout,
	    const sigset_t *mask),
	   (fd, events, count, timeout, mask), timeout)
TIMED_WAIT(sigtimedwait, (const sigset_t *signals, siginfo_t *info, const struct timespec *timeout),
	   (signals, info, timeout), timeout)
