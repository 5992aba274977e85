/* Two guards: write protection by userfaultfd, and being the only thread that runs. */
#include "memory/adopt/guard.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <linux/userfaultfd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "os/clock.h"
#include "os/descriptor.h"
#include "os/engine.h"
#include "os/valgrind.h"

#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

enum parking {
	RUNNING,
	ASKED,
	PARKED
};

_Atomic uint32_t av_guard_count;
static struct av_kept_fd faults;
static bool faults_refused;
static _Atomic uint32_t parking;
static struct av_timer parking_timer;

static unsigned long status_field(const char *status, const char *name)
{
	const char *field = strstr(status, name);

	return field ? strtoul(field + strlen(name), NULL, 10) : 0;
}

struct av_process_facts av_process_facts(void)
{
	char status[4096];

	if (!av_read_small_file("/proc/self/status", status, sizeof(status)))
		return (struct av_process_facts){0};

	bool locks_memory = status_field(status, "\nVmLck:");

	return (struct av_process_facts){
		.alone = status_field(status, "\nThreads:") == 2 && av_own_threads() == 1 &&
			 !av_on_engine_thread(),
		/* VFIO counts its pages as locked, not as pinned. */
		.foreign_pins = status_field(status, "\nVmPin:") ||
				(locks_memory && access("/dev/vfio/vfio", F_OK) == 0),
		.locks_memory = locks_memory,
	};
}

static int open_faults(void)
{
	struct uffdio_api api = {.api = UFFD_API};

	/* valgrind does not know the call, and would say so at length. */
	if (av_valgrind(AV_VALGRIND_IS_RUNNING, 0, 0)) {
		errno = ENOSYS;
		return -1;
	}

	/* The privileged kind also makes system calls wait, where the other fails them. */
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC);

	if (fd < 0)
		fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
	if (fd < 0)
		return -1;
	if (syscall(SYS_ioctl, fd, UFFDIO_API, &api) == 0 &&
	    api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP)
		return fd;
	syscall(SYS_close, fd);
	errno = ENOSYS;
	return -1;
}

bool av_userfaultfd_works(void)
{
	int fd = open_faults();

	return fd >= 0 && syscall(SYS_close, fd) == 0;
}

static int faults_fd(void)
{
	int fd = av_kept_fd(&faults);

	if (fd >= 0 || faults_refused)
		return fd;
	fd = open_faults();
	faults_refused = fd < 0 && errno != EMFILE && errno != ENFILE;
	return av_keep_fd(&faults, av_descriptor_claim(fd, AV_FD_EVENTS));
}

static void mask_signals(const uint64_t *mask, uint64_t *old)
{
	syscall(SYS_rt_sigprocmask, SIG_SETMASK, mask, old, sizeof(*mask));
}

static void block_signals(struct av_guard_state *guard)
{
	const uint64_t all = UINT64_MAX;

	mask_signals(&all, &guard->signals);
}

/* Write protection misses a page that was never touched, so give each at least the zero page. */
__attribute__((no_sanitize("address", "thread"))) static void touch(struct av_range pages)
{
	if (av_kernel_advise(pages, MADV_POPULATE_READ) || errno != EINVAL)
		return;
	for (uint64_t at = pages.start; at < pages.end; at += av_page_size())
		(void)*(volatile char *)av_pointer(at);
}

bool av_guard_writes(struct av_guard_state *guard, struct av_range pages)
{
	struct uffdio_range range = {pages.start, av_range_length(pages)};
	struct uffdio_register watch = {.range = range, .mode = UFFDIO_REGISTER_MODE_WP};
	struct uffdio_writeprotect protect = {range, UFFDIO_WRITEPROTECT_MODE_WP};
	int fd = faults_fd();

	if (fd < 0 || syscall(SYS_ioctl, fd, UFFDIO_REGISTER, &watch))
		return false;
	touch(pages);
	guard->pages = pages;
	guard->faults_fd = fd;
	block_signals(guard);
	atomic_fetch_add(&av_guard_count, 1);
	if (syscall(SYS_ioctl, fd, UFFDIO_WRITEPROTECT, &protect) == 0)
		return true;
	av_unguard(guard);
	return false;
}

static void await_change(enum parking from, const struct timespec *timeout)
{
	syscall(SYS_futex, &parking, FUTEX_WAIT_PRIVATE, from, timeout);
}

static bool change_parking(uint32_t from, enum parking to)
{
	if (!atomic_compare_exchange_strong(&parking, &from, to))
		return false;
	syscall(SYS_futex, &parking, FUTEX_WAKE_PRIVATE, INT_MAX);
	return true;
}

static void park(struct av_timer *timer AV_UNUSED)
{
	if (change_parking(ASKED, PARKED))
		while (atomic_load(&parking) == PARKED)
			await_change(PARKED, NULL);
}

bool av_guard_alone(struct av_guard_state *guard, uint64_t patience)
{
	uint64_t deadline = av_now() + patience;

	if (!parking_timer.expired)
		parking_timer.expired = park;
	atomic_store(&parking, ASKED);
	av_timer_arm(&parking_timer, 1);
	/* The engine may be waiting for a lock that our caller holds. */
	while (atomic_load(&parking) == ASKED) {
		uint64_t now = av_now();
		struct timespec left = av_timespec(deadline - now);

		if (now < deadline)
			await_change(ASKED, &left);
		else if (change_parking(ASKED, RUNNING))
			return false;
	}
	guard->faults_fd = -1;
	block_signals(guard);
	return true;
}

void av_unguard(struct av_guard_state *guard)
{
	if (guard->faults_fd < 0) {
		change_parking(PARKED, RUNNING);
	} else {
		struct uffdio_range range = {guard->pages.start, av_range_length(guard->pages)};

		/* Only if the pages stayed is there anything to unregister. */
		syscall(SYS_ioctl, guard->faults_fd, UFFDIO_UNREGISTER, &range);
		syscall(SYS_ioctl, guard->faults_fd, UFFDIO_WAKE, &range);
		atomic_fetch_add(&av_guard_count, 1);
	}
	mask_signals(&guard->signals, NULL);
}

void av_guard_forget(void)
{
	av_close_kept_fd(&faults);
	faults_refused = false;
	parking_timer = (struct av_timer){0};
}
