/* Memory, descriptors and small files, handled without libc's wrappers. */
#include "memory/kernel.h"

#include <fcntl.h>
#include <sys/stat.h>

void *av_kernel_allocate(uint64_t length)
{
	/* Under mlockall a new mapping is populated whole, but one that was unlocked and grows is
	 * not. */
	uint64_t page = av_page_size();
	void *seed = av_kernel_map(0, page, AV_READ_WRITE,
				   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (!seed)
		return NULL;
	syscall(SYS_munlock, seed, page);

	long grown = syscall(SYS_mremap, seed, page, length, (long)MREMAP_MAYMOVE, NULL);

	if (grown != -1)
		return av_pointer((uint64_t)grown);
	av_kernel_unmap(seed, page);
	return NULL;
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

bool av_read_small_file(const char *path, char *text, size_t size)
{
	long fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return false;

	long length = syscall(SYS_read, fd, text, size - 1);

	syscall(SYS_close, fd);
	text[AV_MAX(length, 0)] = '\0';
	return length > 0;
}
