/* Our mappings of peers' adopted pages: made on first use, and dropped some time after release. */
#include "memory/access/views.h"

#include <stdlib.h>
#include <string.h>

#include "memory/access/sections.h"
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

static void unmap_view(const struct av_view *view)
{
	av_kernel_unmap(view->pointer, av_range_length(view->extent.range));
	av_budget_return_view();
}

static bool is_current(const struct av_memory_table *table, struct av_extent viewed)
{
	struct av_range run = viewed.range;
	struct av_extent extent;

	return av_page_state(table, run.start, &run, &extent) == AV_PAGE_ADOPTED &&
	       av_extent_part(extent, viewed.range).offset == viewed.offset;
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

/* How many views start at or below the offset. */
static size_t views_up_to(const struct av_peer_memory *memory, uint64_t offset)
{
	size_t low = 0, high = memory->view_count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (memory->views[middle].extent.offset <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static char *find_view(const struct av_peer_memory *memory, struct av_extent extent)
{
	size_t count = views_up_to(memory, extent.offset);

	if (!count)
		return NULL;

	const struct av_view *view = &memory->views[count - 1];
	uint64_t skipped = extent.offset - view->extent.offset;

	if (skipped + av_range_length(extent.range) > av_range_length(view->extent.range))
		return NULL;
	return view->pointer + skipped;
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

static char *add_view(struct av_peer *peer, struct av_peer_memory *memory, struct av_extent extent)
{
	uint64_t length = av_range_length(extent.range);

	if (!av_descriptor_is_ours(peer->pages_fd, AV_FD_MEMORY) || !make_room(peer, memory))
		return NULL;

	char *pointer = av_kernel_map(0, length, AV_READ_WRITE,
				      MAP_SHARED | (length <= POPULATE_BYTES ? MAP_POPULATE : 0),
				      peer->pages_fd, extent.offset);

	if (!pointer) {
		av_budget_return_view();
		return NULL;
	}

	struct av_range here = {(uintptr_t)pointer, (uintptr_t)pointer + length};
	size_t index = views_up_to(memory, extent.offset);

	av_kernel_advise(here, MADV_DONTFORK);
	av_kernel_advise(here, MADV_DONTDUMP);
	memmove(&memory->views[index + 1], &memory->views[index],
		(memory->view_count++ - index) * sizeof(*memory->views));
	memory->views[index] = (struct av_view){extent, pointer};
	return pointer;
}

char *av_view_of(struct av_peer *peer, struct av_extent extent)
{
	struct av_peer_memory *memory = av_peer_memory(peer);

	if (!memory || av_range_length(extent.range) > AV_PLOT_BYTES ||
	    extent.offset > AV_PAGES_FILE_BYTES - AV_PLOT_BYTES)
		return NULL;
	av_lock(&memory->views_lock);

	char *pointer = find_view(memory, extent);

	if (!pointer)
		pointer = add_view(peer, memory, extent);
	av_unlock(&memory->views_lock);
	return pointer;
}

void av_drop_views(struct av_peer_memory *memory)
{
	for (size_t i = 0; i < memory->view_count; i++)
		unmap_view(&memory->views[i]);
	free(memory->views);
}
