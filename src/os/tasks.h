/* The threads of this process after its main thread has ended, as /proc shows them. */
#pragma once

/* Zero it before the first call. */
struct av_tasks {
	long survivor; /* a thread of the program, whose presence answers the next call at once */
};

/*
 * How many threads live, apart from those that the kernel runs for io_uring or vhost. It may count
 * too many, but never too few. 0 if the main thread or another of the program's is known to live,
 * or a negated errno.
 */
int av_tasks_count(struct av_tasks *tasks);
