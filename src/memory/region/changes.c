/* Keeps munmap, mremap and madvise meaning what they would without adoption. */
#include "memory/region/changes.h"

#include <errno.h>

#include "memory/adopt/adopt.h"
#include "memory/region/advice.h"
#include "memory/region/registry.h"

static av_unmap_listener *_Atomic listeners[AV_UNMAP_LISTENERS];

void av_on_unmap(av_unmap_listener *listener)
{
	for (size_t i = 0; i < AV_COUNT(listeners); i++) {
		av_unmap_listener *present = NULL;

		if (atomic_compare_exchange_strong(&listeners[i], &present, listener) ||
		    present == listener)
			return;
	}
}

static void tell_listeners(struct av_range pages)
{
	for (size_t i = 0; i < AV_COUNT(listeners) && av_acquire(&listeners[i]); i++)
		av_load (&listeners[i])(pages.start, av_range_length(pages));
}

/* Empty for arguments that the kernel will refuse. */
static struct av_range pages_of(void *address, size_t length)
{
	uint64_t start = (uintptr_t)address;

	if (start % av_page_size() || length > INT64_MAX || start > INT64_MAX)
		return (struct av_range){0, 0};
	return av_pages_touched((struct av_range){start, start + length});
}

/* Takes the lock if it returns true. */
static bool lock_if_pinned(struct av_range pages)
{
	if (!av_registry_may_overlap(pages) || av_registry_is_ours())
		return false;
	av_registry_lock();
	if (av_registry_overlaps(pages))
		return true;
	av_registry_unlock();
	return false;
}

static void detach(struct av_range pages, unsigned flags, bool tell)
{
	int saved = errno;

	if (!lock_if_pinned(pages))
		return;
	if (tell && av_load(&listeners[0])) {
		av_registry_unlock();
		tell_listeners(pages);
		av_registry_lock();
	}
	av_detach(pages, flags | AV_RELEASE_HURRIED);
	av_registry_unlock();
	errno = saved;
}

void av_before_unmap(void *address, size_t length)
{
	detach(pages_of(address, length), AV_RELEASE_DISCARD, true);
}

void av_before_replace(void *address, size_t length)
{
	detach(pages_of(address, length), 0, true);
}

void av_after_map(void *address, size_t length)
{
	detach(pages_of(address, length), 0, false);
}

bool av_make_private(void *address, size_t length, bool keep_contents)
{
	struct av_range pages = pages_of(address, length);
	unsigned flags = keep_contents ? 0 : AV_RELEASE_DISCARD;
	struct av_extent extent;
	int saved = errno;

	if (!lock_if_pinned(pages))
		return false;
	/* Lendable pages stay with their pins, as a real adapter's would. */
	for (struct av_range rest = pages; av_first_extent(rest, &extent);
	     rest.start = extent.range.end)
		if (extent.offset & AV_OFFSET_LENDABLE)
			av_detach(extent.range, flags);
	av_release_pages(pages, flags);
	av_registry_unlock();
	errno = saved;
	return true;
}

void av_before_lasting_advice(void *address, size_t length)
{
	struct av_range pages = pages_of(address, length);

	if (av_range_empty(pages) || av_registry_is_ours())
		return;
	av_registry_lock();
	av_note_advice(pages);
	av_registry_unlock();
}

struct survey {
	bool uniform; /* wholly mapped, private, alike in protection, and of no other file */
	bool has_remnant;
	int protection;
};

static struct survey survey(struct av_range pages)
{
	struct survey found = {.uniform = true, .protection = -1};
	struct av_mapping mapping;
	struct av_maps maps;

	if (!av_maps_open(&maps))
		return (struct survey){0};
	for (uint64_t at = pages.start; at < pages.end && found.uniform; at = mapping.range.end) {
		if (!av_maps_find(&maps, at, &mapping)) {
			found.uniform = false;
			break;
		}
		if (found.protection < 0)
			found.protection = mapping.protection;
		found.has_remnant |= av_is_remnant(&mapping);
		found.uniform = mapping.range.start <= at && !mapping.shared &&
				mapping.protection == found.protection &&
				(!mapping.inode || av_is_remnant(&mapping));
	}
	av_maps_close(&maps);
	return found;
}

bool av_has_remnant(void *address, size_t length)
{
	int saved = errno;
	struct survey found = survey(pages_of(address, length));

	errno = saved;
	return found.uniform && found.has_remnant;
}

bool av_rejoin(void *address, size_t length)
{
	struct av_range pages = pages_of(address, length);
	int saved = errno;
	bool joined = false;

	if (av_registry_is_ours())
		return false;
	av_registry_lock();

	struct survey found = survey(pages);

	if (av_has_ever_adopted() && !av_range_empty(pages) && found.uniform &&
	    found.protection & PROT_READ)
		joined = av_copy_in_place(pages, found.protection);
	av_registry_unlock();
	errno = saved;
	return joined;
}
