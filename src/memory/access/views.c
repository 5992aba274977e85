/* Our mappings of peers' pages: made on first use, and dropped some time after their release. */
#include "memory/access/views.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/shm.h>
#include <sys/stat.h>

#include "memory/access/notes.h"
#include "memory/access/sections.h"
#include "memory/access/truncation.h"
#include "memory/adopt/budget.h"
#include "os/descriptor.h"

enum {
	FIRST_SWEEP = 16
};

/* Up to this size, one call that maps every page costs less than the faults would. */
#define POPULATE_BYTES (UINT64_C(4) << 20)

struct av_peer_memory *av_peer_memory(struct av_peer *peer)
{
	void *existing = av_peer_memory_if_any(peer);

	if (existing)
		return existing;

	struct av_peer_memory *made = calloc(1, sizeof(*made));

	if (atomic_compare_exchange_strong(&peer->data[AV_SERVICE_MEMORY], &existing, made))
		return made;
	free(made);
	return existing;
}

/* found is an O_PATH descriptor. */
static char *map_found_file(int found, struct av_extent extent, bool *may_shrink)
{
	struct av_backing backing = extent.backing;
	struct stat status;
	char path[64];

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", found);
	if (found < 0 || syscall(SYS_fstat, found, &status) || !S_ISREG(status.st_mode) ||
	    status.st_ino != backing.inode || status.st_dev != backing.device)
		return NULL;

	int fd = (int)syscall(SYS_openat, AT_FDCWD, path,
			      (backing.writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK);

	if (fd < 0)
		return NULL;

	long seals = syscall(SYS_fcntl, fd, F_GET_SEALS);
	char *pointer = av_kernel_map_unlocked(av_range_length(extent.range),
					       av_backing_protection(backing), fd, backing.offset);

	*may_shrink = seals < 0 || !(seals & F_SEAL_SHRINK);
	av_close_unless_locked(fd);
	return pointer;
}

/* The peer keeps a descriptor, which we can open again even while it is stopped. */
static char *map_file(const struct av_peer *peer, struct av_extent extent, bool *may_shrink)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", peer->pid, extent.backing.handle);

	int found = (int)syscall(SYS_openat, AT_FDCWD, path, O_PATH | O_CLOEXEC);
	char *pointer = map_found_file(found, extent, may_shrink);

	av_close(found);
	return pointer;
}

/* A segment is attached whole, so what lies outside the extent is unmapped again. */
static char *map_segment(const struct av_peer *peer, struct av_extent extent)
{
	const struct av_memory_table *table = av_memory_table(peer->arena);
	uint64_t end = extent.backing.offset + av_range_length(extent.range);
	struct shmid_ds segment;

	if (!table->ipc_namespace || table->ipc_namespace != av_ipc_namespace() ||
	    shmctl(extent.backing.handle, IPC_STAT, &segment))
		return NULL;

	long base = syscall(SYS_shmat, extent.backing.handle, NULL,
			    extent.backing.writable ? 0 : SHM_RDONLY);
	struct av_mapping attached;

	if (base == -1 || !av_find_mapping((uint64_t)base, &attached))
		return NULL;

	char *start = av_pointer((uint64_t)base);
	uint64_t size = av_range_length(attached.range);

	if (end > size) {
		av_kernel_unmap(start, size);
		return NULL;
	}
	av_kernel_unmap(start, extent.backing.offset);
	av_kernel_unmap(start + end, size - end);
	return start + extent.backing.offset;
}

static char *map_backing(const struct av_peer *peer, struct av_extent extent, bool *may_shrink)
{
	*may_shrink = false;
	if (extent.backing.kind == AV_BACKING_FILE)
		return map_file(peer, extent, may_shrink);
	if (extent.backing.kind == AV_BACKING_SYSV)
		return map_segment(peer, extent);
	if (av_range_length(extent.range) > AV_SLOT_BYTES ||
	    extent.backing.offset > AV_PAGES_FILE_BYTES - AV_SLOT_BYTES ||
	    !av_descriptor_is_ours(peer->pages_fd, AV_FD_MEMORY))
		return NULL;
	return av_kernel_map_unlocked(av_range_length(extent.range), AV_READ_WRITE, peer->pages_fd,
				      extent.backing.offset);
}

int av_map_backing_over(struct av_peer *peer, struct av_extent extent, void *where, int protection)
{
	struct av_range pages = av_range_at(where, av_range_length(extent.range));
	bool may_shrink;
	char *mapped = map_backing(peer, extent, &may_shrink);

	if (!mapped)
		return errno == ENOMEM ? ENOMEM : EOPNOTSUPP;
	av_kernel_protect(av_range_at(mapped, av_range_length(pages)), protection);
	if (av_kernel_replace(pages, mapped))
		return 0;
	av_kernel_unmap(mapped, av_range_length(pages));
	return ENOMEM;
}

static void unmap_view(const struct av_view *view)
{
	if (view->pointer) {
		av_unmark_sparse(view->pointer);
		av_kernel_unmap(view->pointer, av_range_length(view->extent.range));
	}
	av_budget_return_view();
}

static bool covers(struct av_extent viewed, struct av_extent extent)
{
	return av_same_object(viewed.backing, extent.backing) &&
	       av_within(extent.backing.offset, av_range_length(extent.range),
			 viewed.backing.offset, av_range_length(viewed.range));
}

static bool is_current(const struct av_memory_table *table, struct av_extent viewed)
{
	struct av_range run = viewed.range;
	struct av_extent extent;

	return av_page_state(table, run.start, &run, &extent) == AV_PAGE_BACKED &&
	       covers(viewed, extent);
}

static void sweep(struct av_peer *peer, struct av_peer_memory *memory)
{
	const struct av_memory_table *table = av_memory_table(peer->arena);
	bool unused = false;
	size_t kept = 0;

	if (!table || av_acquire(&table->version) == memory->swept_version)
		return;
	memory->swept_version = av_acquire(&table->version);
	for (size_t i = 0; i < memory->view_count; i++) {
		if (is_current(table, memory->views[i].extent)) {
			memory->views[kept++] = memory->views[i];
			continue;
		}
		if (!unused) {
			av_raise_epoch(peer);
			av_await_own_sections();
			unused = true;
		}
		unmap_view(&memory->views[i]);
	}
	memory->view_count = kept;
	memory->sweep_at = 2 * kept;
}

void av_sweep_views(struct av_peer *peer)
{
	struct av_peer_memory *memory = av_peer_memory_if_any(peer);

	if (!memory)
		return;
	av_lock(&memory->views_lock);
	sweep(peer, memory);
	av_unlock(&memory->views_lock);
}

static bool follows(struct av_backing a, struct av_backing b)
{
	if (a.inode != b.inode)
		return a.inode > b.inode;
	if (a.device != b.device)
		return a.device > b.device;
	return a.kind != b.kind ? a.kind > b.kind : a.offset > b.offset;
}

/* How many views start at or below the backing. */
static size_t views_up_to(const struct av_peer_memory *memory, struct av_backing backing)
{
	size_t low = 0, high = memory->view_count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (follows(memory->views[middle].extent.backing, backing))
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

/* One object may be mapped several times, so views of it may overlap. */
static struct av_view *find_view(const struct av_peer_memory *memory, struct av_extent extent)
{
	for (size_t count = views_up_to(memory, extent.backing); count; count--) {
		struct av_view *view = &memory->views[count - 1];

		if (covers(view->extent, extent))
			return view;
		if (view->extent.backing.inode != extent.backing.inode ||
		    extent.backing.kind == AV_BACKING_ADOPTED)
			break;
	}
	return NULL;
}

static bool make_room(struct av_peer *peer, struct av_peer_memory *memory)
{
	if (memory->view_count >= AV_MAX(memory->sweep_at, (size_t)FIRST_SWEEP))
		sweep(peer, memory);
	if (memory->view_count == memory->view_capacity) {
		size_t capacity = 2 * memory->view_capacity + 4;
		struct av_view *views = realloc(memory->views, capacity * sizeof(*views));

		if (!views)
			return false;
		memory->views = views;
		memory->view_capacity = capacity;
	}
	if (av_budget_take_view())
		return true;
	sweep(peer, memory);
	return av_budget_take_view();
}

static void prepare_view(const struct av_view *view)
{
	uint64_t length = av_range_length(view->extent.range);
	struct av_range here = av_range_at(view->pointer, length);

	av_mark_sparse(view->pointer, length);
	av_kernel_advise(here, MADV_DONTFORK);
	av_kernel_advise(here, MADV_DONTDUMP);
	if (length <= POPULATE_BYTES && view->extent.backing.kind == AV_BACKING_ADOPTED)
		av_kernel_advise(here, MADV_POPULATE_READ);
}

void av_take_file(struct av_peer *peer, int found)
{
	struct av_peer_memory *memory = av_peer_memory_if_any(peer);

	if (!memory)
		return;
	av_lock(&memory->views_lock);
	for (struct av_view *view = memory->views; view < memory->views + memory->view_count;
	     view++) {
		if (view->pointer || view->extent.backing.kind != AV_BACKING_FILE)
			continue;
		view->pointer = map_found_file(found, view->extent, &view->may_shrink);
		if (view->pointer)
			prepare_view(view);
	}
	av_unlock(&memory->views_lock);
	av_raise_epoch(peer);
}

/* An object that cannot be opened gets an empty view, so that it is not tried for each request. */
static struct av_view *add_view(struct av_peer *peer, struct av_peer_memory *memory,
				struct av_extent extent)
{
	struct av_view view = {.extent = extent};

	if (!make_room(peer, memory))
		return NULL;
	view.pointer = map_backing(peer, extent, &view.may_shrink);
	if (!view.pointer && (extent.backing.kind == AV_BACKING_ADOPTED || errno == EMFILE)) {
		av_budget_return_view();
		return NULL;
	}
	if (view.pointer)
		prepare_view(&view);
	else if (extent.backing.kind == AV_BACKING_FILE)
		av_ask_for_file(peer, extent.range.start);

	size_t index = views_up_to(memory, extent.backing);

	memmove(&memory->views[index + 1], &memory->views[index],
		(memory->view_count++ - index) * sizeof(*memory->views));
	memory->views[index] = view;
	return &memory->views[index];
}

char *av_view_of(struct av_peer *peer, struct av_extent extent)
{
	struct av_peer_memory *memory = av_peer_memory(peer);
	char *pointer = NULL;

	if (!memory)
		return NULL;
	av_lock(&memory->views_lock);

	struct av_view *view = find_view(memory, extent);

	if (!view)
		view = add_view(peer, memory, extent);
	if (view && view->may_shrink && av_take_bus_error()) {
		memory->file_has_shrunk = true;
		av_raise_epoch(peer);
	}
	if (view && view->pointer &&
	    (!view->may_shrink || (!memory->file_has_shrunk && av_survives_truncation())))
		pointer = view->pointer + (extent.backing.offset - view->extent.backing.offset);
	av_unlock(&memory->views_lock);
	return pointer;
}

void av_drop_views(struct av_peer_memory *memory)
{
	for (size_t i = 0; i < memory->view_count; i++)
		unmap_view(&memory->views[i]);
	free(memory->views);
}
