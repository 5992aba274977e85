/* scif_mmap and scif_munmap. A mapping holds each window that it shows. */
#include "scif/mapping.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "memory/access/reach.h"
#include "memory/kernel.h"
#include "scif/endpoint.h"
#include "scif/errors.h"
#include "scif/window.h"

/* The part of a mapping that shows one window. */
struct pane {
	struct av_list node;
	struct av_range here;
	struct link *link;
	struct window *window;
};

/* Under endpoints_lock. */
static struct av_list panes = AV_LIST_INIT(panes);

void forget_mappings(void)
{
	av_list_init(&panes);
}

/* The caller holds the window already. Without memory for a pane, that hold is kept for good. */
static void add_pane(struct av_range here, struct link *link, struct window *window)
{
	struct pane *pane = malloc(sizeof(*pane));

	window->state++;
	if (!pane)
		return;
	*pane = (struct pane){.here = here, .link = link, .window = window};
	link_hold(link);
	av_list_append(&panes, &pane->node);
}

static void remove_panes(struct av_range gone)
{
	pthread_mutex_lock(&endpoints_lock);
	av_list_each(node, &panes) {
		struct pane *pane = av_container(node, struct pane, node);
		struct av_range here = pane->here;

		if (!av_ranges_overlap(here, gone))
			continue;
		if (here.start < gone.start)
			add_pane((struct av_range){here.start, gone.start}, pane->link,
				 pane->window);
		if (gone.end < here.end)
			add_pane((struct av_range){gone.end, here.end}, pane->link, pane->window);
		pane->window->state--;
		av_list_remove(node);
		link_put(pane->link);
		free(pane);
	}
	pthread_mutex_unlock(&endpoints_lock);
}

static struct av_range range_at(const void *address, size_t length)
{
	return (struct av_range){(uintptr_t)address, (uintptr_t)address + length};
}

static int unmap(void *address, size_t length)
{
	if (munmap(address, length))
		return errno;
	remove_panes(range_at(address, length));
	return 0;
}

static int map_pieces(const char *call, struct link *link, const struct held_range *range,
		      char *where, int protection)
{
	struct piece piece;

	for (uint64_t at = 0; at < range->length; at += piece.length) {
		int error = find_piece(range, at, &piece)
				    ? av_reach_map(link->peer, piece.range_id, piece.address,
						   piece.length, where + at, protection)
				    : ENXIO;

		if (error && link_is_broken(link))
			return link_report_reset(link, call);
		if (error == EOPNOTSUPP || error == ENXIO)
			return refuse(call, SCIF_UNSHARED, range->offset + at);
		if (error)
			return refuse_for_shortage(call, error);
		pthread_mutex_lock(&endpoints_lock);
		add_pane(range_at(where + at, piece.length), link, piece.window);
		pthread_mutex_unlock(&endpoints_lock);
	}
	return 0;
}

static int map_range(const char *call, struct link *link, const struct held_range *range,
		     void **address, int protection, int flags)
{
	*address =
		mmap(*address, range->length, PROT_NONE,
		     MAP_PRIVATE | MAP_ANONYMOUS | (flags & SCIF_MAP_FIXED ? MAP_FIXED : 0), -1, 0);
	if (*address == MAP_FAILED)
		return refuse_for_shortage(call, errno);
	/* Whatever was mapped there has been replaced, or was unmapped without scif_munmap. */
	remove_panes(range_at(*address, range->length));

	int error = map_pieces(call, link, range, *address, protection);

	if (error)
		unmap(*address, range->length);
	return error;
}

static int check_mapping(const char *call, void *address, size_t length, int protection, int flags,
			 off_t offset)
{
	const int access = SCIF_PROT_READ | SCIF_PROT_WRITE;

	if (protection & ~access)
		return refuse(call, SCIF_FLAGS, (unsigned)protection, access);
	/* Programs pass mmap's own flags here, as the original library let them. */
	if (flags & ~(SCIF_MAP_FIXED | MAP_SHARED | MAP_POPULATE | MAP_LOCKED | MAP_NORESERVE))
		return refuse(call, SCIF_FLAGS, (unsigned)flags, SCIF_MAP_FIXED);
	if (flags & SCIF_MAP_FIXED && check_pages(call, "addr", (uintptr_t)address, length))
		return EINVAL;
	if (check_pages(call, "offset", (uint64_t)offset, length))
		return EINVAL;
	return check_offset_range(call, offset, length);
}

/* Like mmap, both calls round a length up to whole pages. */
static size_t in_pages(size_t length)
{
	return av_align_up(length, av_page_size());
}

void *scif_mmap(void *addr, size_t len, int prot, int map_flags, scif_epd_t epd, off_t offset)
{
	av_note_call_site();

	struct held_range range;
	struct link *link;
	int error = check_mapping(__func__, addr, in_pages(len), prot, map_flags, offset);

	if (!error && !(error = find_live_link(__func__, epd, CONFIRMED, &link))) {
		error = hold_range(__func__, link, link->theirs, offset, in_pages(len),
				   (uint32_t)prot, &range);
		if (!error)
			error = map_range(__func__, link, &range, &addr, prot, map_flags);
		release_range(&range);
		link_put(link);
	}
	return result_of(error) ? MAP_FAILED : addr;
}

int scif_munmap(void *addr, size_t len)
{
	av_note_call_site();

	int error = check_pages(__func__, "addr", (uintptr_t)addr, in_pages(len));

	return result_of(error ? error : unmap(addr, in_pages(len)));
}
