/*
 * Without io_uring, AIO or a device, a page is pinned only during a system call. With them, only
 * UFFDIO_MOVE can tell: it refuses a pinned page.
 */
#include "memory/adopt/pins.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "memory/maps.h"
#include "os/clock.h"

/* The kernel's struct uffdio_move, which older headers lack. */
struct move {
	uint64_t to, from, length, mode;
	int64_t moved;
};

#define MOVE_PAGES _IOWR(UFFDIO, 5, struct move)
#define FEATURE_MOVE (UINT64_C(1) << 16)
#define ALL_PINNERS (AV_PINNER_RING | AV_PINNER_OTHER)

enum {
	USER_MODE_ONLY = 1,
	DONT_WAKE = 1,
	ALLOW_HOLES = 2,
	/* A search through more descriptors or mappings costs more than the test. */
	LONG_SEARCH = 128,
	/*
	 * Where the mappings hardly matter, reading them takes at most this fraction of the time.
	 */
	TIME_SHARE = 16,
};

struct search {
	int directory;
	unsigned steps_left, found;
};

static bool were_found;

static bool device_may_pin(const char *name)
{
	static const char *const harmless[] = {"null", "zero",       "full", "random", "urandom",
					       "tty",  "pts/",       "ptmx", "mqueue", "console",
					       "shm/", "hugepages/", "kvm",  "fuse",   "net/tun"};

	for (size_t i = 0; i < AV_COUNT(harmless); i++)
		if (av_starts_with(name, harmless[i]))
			return false;
	return true;
}

static bool socket_may_pin(int fd)
{
	socklen_t size = sizeof(int);
	int family = 0;

	av_raw_call(SYS_getsockopt, fd, SOL_SOCKET, SO_DOMAIN, &family, &size);
	return family == AF_XDP || family == AF_RDS;
}

static bool look_at_descriptor(int fd, const char *name, void *argument)
{
	struct search *search = argument;
	char link[32];
	long length = av_raw_call(SYS_readlinkat, search->directory, name, link, sizeof(link) - 1);

	link[AV_MAX(length, 0)] = '\0';
	if (!--search->steps_left)
		search->found = ALL_PINNERS;
	else if (av_starts_with(link, "anon_inode:[io_uring]"))
		search->found |= AV_PINNER_RING;
	else if (av_starts_with(link, "anon_inode:[userfaultfd]") ||
		 av_starts_with(link, "anon_inode:[vfio") ||
		 (av_starts_with(link, "/dev/") && device_may_pin(link + sizeof("/dev/") - 1)) ||
		 (av_starts_with(link, "socket:") && socket_may_pin(fd)))
		search->found |= AV_PINNER_OTHER;
	return !(search->found & AV_PINNER_RING);
}

static unsigned search_descriptors(unsigned steps)
{
	struct search search = {(int)av_raw_call(SYS_openat, AT_FDCWD, "/proc/thread-self/fd",
						 O_RDONLY | O_DIRECTORY | O_CLOEXEC),
				steps, 0};

	if (!av_each_number_in(search.directory, look_at_descriptor, &search))
		search.found = ALL_PINNERS;
	av_raw_call(SYS_close, search.directory);
	return search.found;
}

static unsigned search_mappings(unsigned steps)
{
	struct av_mapping mapping;
	struct av_maps maps;
	unsigned found = 0;

	if (!av_maps_open(&maps))
		return ALL_PINNERS;
	for (uint64_t at = 0; found != ALL_PINNERS && av_maps_find_shared(&maps, at, &mapping);
	     at = mapping.range.end) {
		if (!--steps)
			found = ALL_PINNERS;
		found |= mapping.kind == AV_MAPPING_RING ? AV_PINNER_RING : 0;
		found |= mapping.kind == AV_MAPPING_AIO ? AV_PINNER_OTHER : 0;
	}
	av_maps_close(&maps);
	return found;
}

/*
 * An AIO context shows only as a mapping. So does a ring whose descriptor is closed, which is rare.
 */
static unsigned search_mappings_if_needed(unsigned steps)
{
	static uint64_t next_search;
	static unsigned found;
	uint64_t began = av_raw_now();
	char events[24];

	if (!av_read_small_file("/proc/sys/fs/aio-nr", events, sizeof(events)) || events[0] != '0')
		return search_mappings(steps);
	if (began >= next_search) {
		found = search_mappings(UINT32_MAX);
		next_search = began + (av_raw_now() - began) * TIME_SHARE;
	}
	return found;
}

unsigned av_find_pinners(bool may_guess)
{
	unsigned steps = may_guess ? LONG_SEARCH : UINT32_MAX, found = search_descriptors(steps);

	if (!(found & AV_PINNER_RING)) {
		found |= av_status_field(av_own_status(), "\nVmPin:") ? AV_PINNER_OTHER : 0;
		found |= search_mappings_if_needed(steps);
	}
	were_found = found;
	return found;
}

bool av_pinners_were_found(void)
{
	return were_found;
}

static long open_mover(void)
{
	struct uffdio_api api = {.api = UFFD_API, .features = FEATURE_MOVE};
	long fd = av_raw_call(SYS_userfaultfd, O_CLOEXEC | USER_MODE_ONLY);

	if (fd < 0 || !av_raw_call(SYS_ioctl, fd, UFFDIO_API, &api))
		return fd;
	av_raw_call(SYS_close, fd);
	return -ENOSYS;
}

bool av_can_test_pins(void)
{
	static int works = -1;

	if (works < 0) {
		long fd = open_mover();

		av_raw_call(SYS_close, fd);
		if (fd != -EMFILE && fd != -ENFILE)
			works = fd >= 0;
	}
	return works > 0;
}

static long watch(long fd, struct av_range pages)
{
	struct uffdio_register request = {.range = {pages.start, av_range_length(pages)},
					  .mode = UFFDIO_REGISTER_MODE_MISSING};

	return av_raw_call(SYS_ioctl, fd, UFFDIO_REGISTER, &request);
}

static void unwatch(long fd, struct av_range pages)
{
	struct uffdio_range range = {pages.start, av_range_length(pages)};

	av_raw_call(SYS_ioctl, fd, UFFDIO_UNREGISTER, &range);
}

/* A page that a fork has left shared is refused like a pinned one, until it is written to. */
static long move_pages(long fd, struct av_range *pages, uint64_t to)
{
	struct av_range rest = *pages;
	bool written = false;
	long result = 0;

	for (int stalls = 0; !av_range_empty(rest) && stalls < 4;) {
		struct move move = {to + (rest.start - pages->start), rest.start,
				    av_range_length(rest), DONT_WAKE | ALLOW_HOLES, 0};

		result = av_raw_call(SYS_ioctl, fd, MOVE_PAGES, &move);
		stalls = move.moved > 0 ? 0 : stalls + 1;
		rest.start += (uint64_t)AV_MAX(move.moved, 0);
		if (result == -EBUSY && !written) {
			av_raw_call(SYS_madvise, rest.start, av_range_length(rest),
				    MADV_POPULATE_WRITE);
			written = true;
		} else if (result && result != -EAGAIN) {
			break;
		}
	}
	pages->end = rest.start;
	return result;
}

enum av_reason av_take_unpinned(struct av_range *pages, struct av_range *scratch)
{
	uint64_t length = av_range_length(*pages);
	long fd = open_mover(), result = fd;

	/* This fails if the program serves faults there itself. */
	if (fd >= 0 && !(result = watch(fd, *pages))) {
		unwatch(fd, *pages);
		*scratch = av_range_at(av_kernel_allocate_like(pages->start, length), length);
		result = scratch->start ? watch(fd, *scratch) : -ENOMEM;
	}
	if (result) {
		pages->end = pages->start;
	} else {
		result = move_pages(fd, pages, scratch->start);
		unwatch(fd, *scratch);
	}
	av_raw_call(SYS_close, fd);
	if (!av_range_empty(*pages))
		return AV_NO_REASON;
	return result == -EBUSY ? AV_REASON_PINNED : AV_REASON_MAY_BE_PINNED;
}
