/* Mapping the launcher's counts, and adding to them. A forked child inherits the mapping. */
#include "os/summary.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/descriptor.h"

struct av_summary *_Atomic av_summary;

static AV_THREAD_LOCAL uint32_t own_row; /* plus 1 */

static void map_file(void)
{
	const char *path = secure_getenv(AV_SUMMARY_VARIABLE);
	struct stat status;
	long address = -1;

	if (!path || !*path)
		return;

	int fd = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC, 0);

	/* The file is gone if this process has outlived its launcher. Then nobody is counting. */
	if (fd >= 0 && !syscall(SYS_fstat, fd, &status) &&
	    status.st_size == sizeof(struct av_summary))
		address = syscall(SYS_mmap, NULL, sizeof(struct av_summary),
				  (long)(PROT_READ | PROT_WRITE), (long)MAP_SHARED, (long)fd, 0L);
	av_close(fd);
	if (address != -1)
		av_release(&av_summary, av_pointer((uint64_t)address));
}

void av_summary_open(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, map_file);
}

void av_summary_join(void)
{
	static _Atomic pid_t counted;

	av_summary_open();
	if (av_load(&av_summary) && atomic_exchange(&counted, getpid()) != getpid()) {
		own_row = 0;
		av_summary_add(AV_SUM_PROCESSES, 1);
	}
}

void av_summary_add(enum av_sum sum, uint64_t amount)
{
	struct av_summary *summary = av_load(&av_summary);

	if (!own_row)
		own_row = 1 + summary->rows_taken++ % AV_SUMMARY_ROWS;
	atomic_fetch_add_explicit(&summary->rows[own_row - 1].sums[sum], amount,
				  memory_order_relaxed);
}

uint64_t av_summary_total(const struct av_summary *summary, enum av_sum sum)
{
	uint64_t total = 0;

	for (size_t row = 0; row < AV_SUMMARY_ROWS; row++)
		total += av_load(&summary->rows[row].sums[sum]);
	return total;
}

bool av_summary_has_traffic(const struct av_summary *summary)
{
	return av_summary_total(summary, AV_SUM_REQUESTS) ||
	       av_summary_total(summary, AV_SUM_RECEIVES) ||
	       av_summary_total(summary, AV_SUM_TARGETS);
}
