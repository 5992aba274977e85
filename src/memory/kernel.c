/* Memory and descriptors, handled without libc's wrappers. */
#include "memory/kernel.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>

/* Under mlockall a new mapping is populated whole, but one that was unlocked and grows is not. */
static void *grow_from_one_page(uint64_t length, int protection, int flags, int fd, uint64_t offset)
{
	uint64_t page = av_page_size();
	void *seed = av_kernel_map(0, page, protection, flags, fd, offset);

	if (!seed)
		return NULL;
	syscall(SYS_munlock, seed, page);

	long grown = syscall(SYS_mremap, seed, page, length, (long)MREMAP_MAYMOVE, NULL);

	if (grown != -1)
		return av_pointer((uint64_t)grown);
	av_kernel_unmap(seed, page);
	return NULL;
}

void *av_kernel_allocate(uint64_t length)
{
	return grow_from_one_page(length, AV_READ_WRITE,
				  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

void *av_kernel_allocate_like(uint64_t address, uint64_t length)
{
	char *memory = av_kernel_allocate(length + AV_HUGE_PAGE);
	uint64_t skipped = (address - (uintptr_t)memory) % AV_HUGE_PAGE;

	if (!memory)
		return NULL;
	av_kernel_unmap(memory, skipped);
	av_kernel_unmap(memory + skipped + length, AV_HUGE_PAGE - skipped);
	return memory + skipped;
}

void *av_kernel_map_unlocked(uint64_t length, int protection, int fd, uint64_t offset)
{
	struct statfs system;

	/* Such a mapping cannot grow, and is never locked. */
	if (syscall(SYS_fstatfs, fd, &system) == 0 && system.f_type == HUGETLBFS_MAGIC)
		return av_kernel_map(0, length, protection, MAP_SHARED, fd, offset);
	return grow_from_one_page(length, protection, MAP_SHARED, fd, offset);
}

/*
 * The kernel drops an ignored signal only if its thread does not block it. Otherwise it wakes
 * another thread for it, whose call may then fail with EINTR.
 */
uint64_t av_block_signals(void)
{
	static const int often_ignored[] = {SIGCHLD, SIGURG, SIGWINCH, SIGHUP};
	uint64_t mask = UINT64_MAX, old = 0;

	for (size_t i = 0; i < AV_COUNT(often_ignored); i++) {
		sighandler_t action[4] = {SIG_ERR};

		av_raw_call(SYS_rt_sigaction, often_ignored[i], NULL, action, sizeof(mask));
		if (action[0] == SIG_DFL || action[0] == SIG_IGN)
			mask &= ~(UINT64_C(1) << (often_ignored[i] - 1));
	}
	av_raw_call(SYS_rt_sigprocmask, SIG_BLOCK, &mask, &old, sizeof(mask));
	return old;
}

int av_keep_fd(struct av_kept_fd *kept, int fd)
{
	struct stat status;

	kept->open = fd >= 0 && syscall(SYS_fstat, fd, &status) == 0;
	if (!kept->open)
		return -1;
	*kept = (struct av_kept_fd){true, fd, status.st_dev, status.st_ino};
	return fd;
}

int av_kept_fd(const struct av_kept_fd *kept)
{
	struct av_kept_fd now;

	if (!kept->open || av_keep_fd(&now, kept->fd) < 0)
		return -1;
	return now.device == kept->device && now.inode == kept->inode ? kept->fd : -1;
}

void av_close_kept_fd(struct av_kept_fd *kept)
{
	if (av_kept_fd(kept) >= 0)
		syscall(SYS_close, kept->fd);
	kept->open = false;
}

void av_close_unless_locked(int fd)
{
	struct flock any = {.l_type = F_WRLCK};

	if (syscall(SYS_fcntl, fd, F_OFD_GETLK, &any) || any.l_type == F_UNLCK)
		syscall(SYS_close, fd);
}

uint64_t av_ipc_namespace(void)
{
	struct stat status;

	return syscall(SYS_newfstatat, AT_FDCWD, "/proc/thread-self/ns/ipc", &status, 0)
		       ? 0
		       : status.st_ino;
}
