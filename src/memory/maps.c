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

static void read_name(struct av_mapping *mapping, const char *name)
{
	if (name[0] == '[' && !av_starts_with(name, "[heap]") && !av_starts_with(name, "[anon"))
		mapping->kind = AV_MAPPING_SPECIAL;
	else if (av_starts_with(name, "/SYSV"))
		mapping->kind = AV_MAPPING_SEGMENT;
	else if (av_starts_with(name, "anon_inode:[io_uring]"))
		mapping->kind = AV_MAPPING_RING;
	else
		mapping->kind =
			av_starts_with(name, "/[aio]") ? AV_MAPPING_AIO : AV_MAPPING_ORDINARY;
}

static bool query_mapping(int fd, uint64_t address, unsigned filter, struct av_mapping *mapping)
{
	char name[96] = "";
	struct query query = {.size = sizeof(query),
			      .flags = QUERY_COVERING_OR_NEXT | filter,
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
		av_store(&support, query_mapping(fd, 0, 0, &mapping) ? PRESENT : ABSENT);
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
		av_raw_call(SYS_close, maps->fd);
}

static bool query(struct av_maps *maps, uint64_t address, unsigned filter,
		  struct av_mapping *mapping)
{
	if (query_mapping(maps->fd, address, filter, mapping))
		return true;
	if (errno == ENOENT || !maps->borrowed)
		return false;
	/* The program has closed it. No other kind of file answers this request. */
	av_store(&query_fd, -1);
	return av_maps_open(maps) && query_mapping(maps->fd, address, filter, mapping);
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

static uint64_t next_field(const char **at, unsigned base)
{
	uint64_t number = av_parse_number(at, base);

	++*at;
	return number;
}

/* A line reads "start-end rwxp offset major:minor inode name". */
static bool read_mapping(struct av_maps *maps, struct av_mapping *mapping)
{
	char line[160] = "";
	const char *at = line;

	if (!read_line(maps, line, sizeof(line) - 16))
		return false;
	mapping->range.start = next_field(&at, 16);
	mapping->range.end = next_field(&at, 16);
	mapping->protection = (at[0] == 'r' ? PROT_READ : 0) | (at[1] == 'w' ? PROT_WRITE : 0) |
			      (at[2] == 'x' ? PROT_EXEC : 0);
	mapping->shared = at[3] == 's';
	at += 4;
	mapping->offset = next_field(&at, 16);

	uint64_t major = next_field(&at, 16);

	mapping->device = makedev(major, next_field(&at, 16));
	mapping->inode = next_field(&at, 10);
	while (*at == ' ')
		at++;
	read_name(mapping, at);
	return true;
}

bool av_maps_find(struct av_maps *maps, uint64_t address, struct av_mapping *mapping)
{
	if (!maps->as_text)
		return query(maps, address, 0, mapping);
	while (maps->last.range.end <= address)
		if (!read_mapping(maps, &maps->last))
			return false;
	*mapping = maps->last;
	return true;
}

bool av_maps_find_shared(struct av_maps *maps, uint64_t address, struct av_mapping *mapping)
{
	return maps->as_text ? av_maps_find(maps, address, mapping)
			     : query(maps, address, QUERY_SHARED, mapping);
}

bool av_find_mapping(uint64_t address, struct av_mapping *mapping)
{
	struct av_maps maps;

	if (!av_maps_open(&maps))
		return false;

	bool found = av_maps_find(&maps, address, mapping);

	av_maps_close(&maps);
	return found;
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
		if (reached && av_starts_with(line, "VmFlags:")) {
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

		/* Any advice passes in gVisor for no page, and in qemu-user for an absent one. */
		known = known &&
			!av_kernel_advise((struct av_range){0, av_page_size()},
					  MADV_POPULATE_READ) &&
			errno != EINVAL;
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

/* Pages past the end of a file, and those of a device, are mapped but cannot be pinned. */
static bool has_pages(const struct av_mapping *mapping, struct av_range range)
{
	uint64_t end = AV_MIN(mapping->range.end, range.end);

	return (!mapping->inode && mapping->kind != AV_MAPPING_SPECIAL) || !can_populate() ||
	       !(mapping->protection & PROT_READ) ||
	       populate((struct av_range){end - 1, end}, false);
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
		if (!av_maps_find(&maps, at, &mapping) || mapping.range.start > at ||
		    !has_pages(&mapping, range))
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
