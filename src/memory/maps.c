/* Reads /proc/self/maps: by query where the kernel can, else as text. */
#include "memory/maps.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

#include "memory/region/range.h"
#include "os/descriptor.h"

/* The kernel's struct procmap_query, which older headers lack. */
struct query {
	uint64_t size, flags, address;
	uint64_t start, end, permissions, page_size, offset, inode;
	uint32_t major, minor, name_size, build_id_size;
	uint64_t name, build_id;
};

#define QUERY_MAPPING _IOWR('f', 17, struct query)

enum {
	QUERY_PROTECTION = PROT_READ | PROT_WRITE | PROT_EXEC,
	QUERY_SHARED = 0x08,
	QUERY_COVERING_OR_NEXT = 0x10,
};

enum support {
	UNKNOWN,
	PRESENT,
	ABSENT
};

static struct av_kept_fd kept;
static _Atomic int query_fd = -1;

static bool starts_with(const char *text, const char *start)
{
	return strncmp(text, start, strlen(start)) == 0;
}

static void read_name(struct av_mapping *mapping, const char *name)
{
	mapping->special =
		name[0] == '[' && !starts_with(name, "[heap]") && !starts_with(name, "[anon");
	mapping->of_pages_file = starts_with(name, "/memfd:anyverbs-pages ");
}

static bool query_mapping(int fd, uint64_t address, struct av_mapping *mapping)
{
	char name[96] = "";
	struct query query = {.size = sizeof(query),
			      .flags = QUERY_COVERING_OR_NEXT,
			      .address = address,
			      .name_size = sizeof(name),
			      .name = (uintptr_t)name};

	if (syscall(SYS_ioctl, fd, QUERY_MAPPING, &query)) {
		if (errno != ENAMETOOLONG)
			return false;
		query.name = query.name_size = 0;
		if (syscall(SYS_ioctl, fd, QUERY_MAPPING, &query))
			return false;
	}
	*mapping = (struct av_mapping){
		.range = {query.start, query.end},
		.offset = query.offset,
		.inode = query.inode,
		.device = makedev(query.major, query.minor),
		.protection = (int)(query.permissions & QUERY_PROTECTION),
		.shared = query.permissions & QUERY_SHARED,
	};
	read_name(mapping, name);
	return true;
}

static int open_maps(void)
{
	/* Not /proc/self, which shows nothing once the main thread has left. */
	int fd = (int)syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		fd = (int)syscall(SYS_openat, AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC);
	return fd;
}

bool av_maps_are_indexed(void)
{
	static _Atomic enum support support;

	if (av_load(&support) == UNKNOWN) {
		struct av_mapping mapping;
		int fd = open_maps();

		if (fd < 0)
			return false;
		av_store(&support, query_mapping(fd, 0, &mapping) ? PRESENT : ABSENT);
		syscall(SYS_close, fd);
	}
	return av_load(&support) == PRESENT;
}

void av_maps_start(void)
{
	if (av_maps_are_indexed())
		av_store(&query_fd,
			 av_keep_fd(&kept, av_descriptor_claim(open_maps(), AV_FD_EVENTS)));
}

void av_maps_forget(void)
{
	av_store(&query_fd, -1);
	av_close_kept_fd(&kept);
}

bool av_maps_open(struct av_maps *maps)
{
	maps->as_text = !av_maps_are_indexed();
	maps->last.range.end = maps->used = maps->filled = 0;
	maps->fd = av_load(&query_fd);
	maps->borrowed = maps->fd >= 0;
	if (!maps->borrowed)
		maps->fd = open_maps();
	return maps->fd >= 0;
}

void av_maps_close(struct av_maps *maps)
{
	if (!maps->borrowed)
		av_close(maps->fd);
}

static bool query(struct av_maps *maps, uint64_t address, struct av_mapping *mapping)
{
	if (query_mapping(maps->fd, address, mapping))
		return true;
	if (errno == ENOENT || !maps->borrowed)
		return false;
	/* The program has closed it. No other kind of file answers this request. */
	av_store(&query_fd, -1);
	return av_maps_open(maps) && query_mapping(maps->fd, address, mapping);
}

/* Keeps as much of the next line as fits. */
static bool read_line(struct av_maps *maps, char *line, size_t size)
{
	for (size_t length = 0;;) {
		if (maps->used == maps->filled) {
			long got = syscall(SYS_read, maps->fd, maps->text, sizeof(maps->text));

			if (got <= 0)
				return false;
			maps->used = 0;
			maps->filled = (size_t)got;
		}

		char next = maps->text[maps->used++];

		if (next == '\n')
			return true;
		if (length < size - 1)
			line[length++] = next;
	}
}

/* A line reads "start-end rwxp offset major:minor inode name". */
static bool read_mapping(struct av_maps *maps, struct av_mapping *mapping)
{
	char line[160] = "";
	char *at;

	if (!read_line(maps, line, sizeof(line) - 16))
		return false;
	mapping->range.start = strtoull(line, &at, 16);
	mapping->range.end = strtoull(at + 1, &at, 16);
	mapping->protection = (at[1] == 'r' ? PROT_READ : 0) | (at[2] == 'w' ? PROT_WRITE : 0) |
			      (at[3] == 'x' ? PROT_EXEC : 0);
	mapping->shared = at[4] == 's';
	mapping->offset = strtoull(at + 5, &at, 16);

	unsigned long major = strtoul(at, &at, 16);
	unsigned long minor = strtoul(at + 1, &at, 16);

	mapping->device = makedev(major, minor);
	mapping->inode = strtoull(at, &at, 10);
	read_name(mapping, at + strspn(at, " "));
	return true;
}

bool av_maps_find(struct av_maps *maps, uint64_t address, struct av_mapping *mapping)
{
	if (!maps->as_text)
		return query(maps, address, mapping);
	while (maps->last.range.end <= address)
		if (!read_mapping(maps, &maps->last))
			return false;
	*mapping = maps->last;
	return true;
}

unsigned av_mapping_flags(uint64_t address, const char *const *names, unsigned count)
{
	struct av_maps maps = {.fd = (int)syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/smaps",
						  O_RDONLY | O_CLOEXEC)};
	unsigned flags = 0;
	bool reached = false;

	for (;;) {
		char line[160] = "";
		char *at;

		if (!read_line(&maps, line, sizeof(line)))
			break;
		if (reached && starts_with(line, "VmFlags:")) {
			for (unsigned i = 0; i < count; i++)
				flags |= strstr(line, names[i]) ? 1U << i : 0;
			break;
		}
		strtoull(line, &at, 16);
		reached |= *at == '-' && strtoull(at + 1, NULL, 16) > address;
	}
	av_close(maps.fd);
	return flags;
}

static bool can_populate(void)
{
	static _Atomic enum support support;

	if (av_load(&support) == UNKNOWN) {
		bool known = av_kernel_advise((struct av_range){0, 0}, MADV_POPULATE_READ);

		/* qemu-user accepts any advice, even for a page that is not there. */
		known = known &&
			!av_kernel_advise((struct av_range){0, av_page_size()}, MADV_POPULATE_READ);
		av_store(&support, known ? PRESENT : ABSENT);
	}
	return av_load(&support) == PRESENT;
}

static bool populate(struct av_range range, bool writable)
{
	return av_kernel_advise(av_pages_touched(range),
				writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
}

static int check_without_maps(struct av_range range, bool writable)
{
	struct av_range pages = av_pages_touched(range);

	if (syscall(SYS_msync, pages.start, av_range_length(pages), (long)MS_ASYNC))
		return EFAULT;
	return !can_populate() || populate(range, writable) ? 0 : EACCES;
}

int av_memory_check(uint64_t address, uint64_t length, bool writable, uint64_t *bad_address)
{
	struct av_range range = {address, address + length};
	int needed = writable ? PROT_WRITE : PROT_READ;
	struct av_mapping mapping;
	struct av_maps maps;
	int error = 0;

	*bad_address = address;
	if (!length)
		return 0;
	if (range.end < address || av_range_empty(av_pages_touched(range)))
		return EFAULT;
	if (!av_maps_are_indexed() && can_populate() && populate(range, writable))
		return 0;
	if (!av_maps_open(&maps))
		return check_without_maps(range, writable);
	for (uint64_t at = range.start; at < range.end; at = mapping.range.end) {
		if (!av_maps_find(&maps, at, &mapping) || mapping.range.start > at)
			error = EFAULT;
		else if (!(mapping.protection & needed))
			error = EACCES;
		if (error) {
			*bad_address = at;
			break;
		}
	}
	av_maps_close(&maps);
	return error;
}

bool av_can_touch(struct av_range range, bool writable)
{
	uint64_t bad_address;

	if (range.end < range.start || range.end > UINT64_MAX - av_page_size())
		return false;
	return (can_populate() && populate(range, writable)) ||
	       av_memory_check(range.start, av_range_length(range), writable, &bad_address) == 0;
}
