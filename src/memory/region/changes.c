/*
 * Keeps munmap, mremap, mprotect and madvise meaning what they would without adoption, and keeps
 * registered ranges on their old pages, as an adapter would. Nothing here needs proof: the program
 * itself is giving the pages up.
 */
#include "memory/region/changes.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "memory/access/sections.h"
#include "memory/adopt/move.h"
#include "memory/adopt/pages_file.h"
#include "memory/region/advice.h"
#include "memory/region/backing.h"
#include "memory/region/kept.h"
#include "memory/region/objects.h"
#include "memory/region/registry.h"
#include "os/descriptor.h"
#include "os/seccomp.h"

#ifndef MADV_DONTNEED_LOCKED
#define MADV_DONTNEED_LOCKED 24
#endif

/* Present if the program is linked to a library that registers memory. */
extern const char ibv_reg_mr[] __attribute__((weak));
extern const char scif_register[] __attribute__((weak));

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

/* Under the lock, which it lets go of meanwhile. */
static void tell_listeners(struct av_range pages)
{
	if (!av_load(&listeners[0]) || !av_registry_overlaps(pages))
		return;
	av_registry_unlock();
	for (size_t i = 0; i < AV_COUNT(listeners) && av_acquire(&listeners[i]); i++)
		av_load (&listeners[i])(pages.start, av_range_length(pages));
	av_registry_lock();
}

/* Empty for arguments that the kernel will refuse. */
static struct av_range pages_of(const void *address, size_t length)
{
	uint64_t start = (uintptr_t)address;

	if (start % av_page_size() || length > INT64_MAX || start > INT64_MAX)
		return (struct av_range){0, 0};
	return av_pages_touched((struct av_range){start, start + length});
}

static bool lock(void)
{
	if (av_registry_is_ours())
		return false;
	av_registry_lock();
	return true;
}

/* A child of an inlined clone has our variables, but not our arena. */
static bool lock_if_known(struct av_range pages)
{
	struct av_extent extent;

	if ((!av_registry_may_overlap(pages) && !av_extents_may_overlap(pages)) ||
	    av_range_empty(pages) || !av_pages_file_is_ours() || !lock())
		return false;
	if (av_registry_overlaps(pages) || av_first_extent(pages, &extent))
		return true;
	av_registry_unlock();
	return false;
}

static void unlock(int saved_errno)
{
	av_registry_unlock();
	errno = saved_errno;
}

/* Pages without a backing get one: private pages by a copy. */
static void keep_unbacked(struct av_range run, const struct av_mapping *mapping)
{
	struct av_extent extent = {.range = mapping->range};

	if (av_all_kept(run))
		return;
	if (!mapping->shared) {
		extent = av_copy_to_pages_file(run, mapping->protection);
	} else {
		av_object_find(mapping, &extent.backing);
		extent = av_extent_part(extent, run);
	}
	av_keep(extent, mapping->shared ? av_pointer(run.start) : NULL);
	if (extent.backing.kind != AV_BACKING_NONE)
		av_free_backing(extent);
}

static void keep_registered(struct av_range pages, bool private_only)
{
	struct av_range run, gap;
	struct av_mapping mapping;
	struct av_extent extent;

	for (; !av_range_empty(pages); pages.start = run.end) {
		run = pages;
		if (av_registry_first_gap(pages, &gap) && gap.start == pages.start) {
			run = gap;
			continue;
		}
		if (!av_range_empty(gap))
			run.end = gap.start;
		if (av_first_extent(run, &extent) && extent.range.start == run.start) {
			run = extent.range;
			if (!private_only || extent.backing.kind == AV_BACKING_ADOPTED)
				av_keep(extent, av_pointer(run.start));
			continue;
		}
		if (av_first_extent(run, &extent))
			run.end = extent.range.start;
		if (!av_find_mapping(run.start, &mapping) || mapping.range.start > run.start) {
			av_keep((struct av_extent){.range = run}, NULL);
			continue;
		}
		run.end = AV_MIN(run.end, mapping.range.end);
		if (!private_only || !mapping.shared)
			keep_unbacked(run, &mapping);
	}
}

static void keep(struct av_range pages, bool private_only)
{
	tell_listeners(pages);
	av_notice_unseen_changes(pages);
	if (av_all_kept(pages))
		return;
	av_hold_peers_off(pages);
	keep_registered(pages, private_only);
	av_let_peers_in();
}

void av_before_unmap(void *address, size_t length)
{
	struct av_range pages = pages_of(address, length);
	int saved = errno;

	if (lock_if_known(pages)) {
		keep(pages, false);
		unlock(saved);
	}
	if (av_objects_are_noted() && lock()) {
		av_object_note_unmapping(pages);
		unlock(saved);
	}
}

void av_after_unmap(void *address, size_t length)
{
	int saved = errno;

	if (lock_if_known(pages_of(address, length))) {
		av_forget_unmapped(pages_of(address, length));
		unlock(saved);
	}
}

size_t av_segment_length(const void *address)
{
	uint64_t end = (uintptr_t)address;
	struct av_mapping first, next;
	int saved = errno;

	if (av_own_table && av_find_mapping(end, &first) && first.kind == AV_MAPPING_SEGMENT)
		while (av_find_mapping(end, &next) && next.range.start == end &&
		       next.kind == AV_MAPPING_SEGMENT && next.inode == first.inode &&
		       next.offset == end - (uintptr_t)address)
			end = next.range.end;
	errno = saved;
	return end - (uintptr_t)address;
}

/* Other programs of the same job pay nothing for shared mappings. */
static bool may_register(void)
{
	return ibv_reg_mr || scif_register || av_own_table;
}

int av_file_for_shared(size_t length, int flags)
{
	const unsigned huge_size = (unsigned)MAP_HUGE_MASK << MAP_HUGE_SHIFT;
	unsigned huge = flags & MAP_HUGETLB ? MFD_HUGETLB | ((unsigned)flags & huge_size) : 0;
	struct rlimit limit;
	struct stat status;
	int saved = errno, fd = -1;

	/* Passing the limit would raise SIGXFSZ. */
	if (may_register() && length && length < INT64_MAX / 2 && av_call_is_safe(AV_CALL_MEMFD) &&
	    !getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur == RLIM_INFINITY)
		fd = (int)syscall(SYS_memfd_create, "anonymous",
				  MFD_CLOEXEC | MFD_ALLOW_SEALING | huge);
	if (fd >= 0 &&
	    (syscall(SYS_fstat, fd, &status) ||
	     syscall(SYS_ftruncate, fd,
		     av_align_up(length, huge ? (uint64_t)status.st_blksize : av_page_size())) ||
	     syscall(SYS_fcntl, fd, F_ADD_SEALS, F_SEAL_SHRINK))) {
		av_close(fd);
		fd = -1;
	}
	errno = saved;
	return fd;
}

void av_after_map(void *address, size_t length)
{
	struct av_range pages = pages_of(address, length);
	int saved = errno;

	if (!lock_if_known(pages))
		return;
	av_notice_unseen_changes(pages);
	if (!av_all_kept(pages)) {
		av_hold_peers_off(pages);
		av_keep((struct av_extent){.range = pages}, NULL);
		av_let_peers_in();
	}
	unlock(saved);
}

void av_after_map_file(void *address, size_t length, int fd)
{
	int saved = errno;

	if (may_register() && lock()) {
		av_object_note_mapping(fd, pages_of(address, length));
		unlock(saved);
	}
}

static void mark_protected(av_range_id range_id, void *argument)
{
	struct av_range_entry *entry = &av_own_table->ranges[range_id];

	if (!av_has_holes_for(entry, *(struct av_range *)argument))
		atomic_fetch_or(&entry->flags, AV_RANGE_PROTECTED);
}

/* Programs protect page after page, so the whole extent gets its alias at once. */
static void keep_whole_extents(struct av_range pages)
{
	struct av_mapping mapping;
	struct av_extent part, whole;

	av_each_extent(part, pages)
	{
		struct av_range run = AV_EVERYWHERE;

		av_page_state(av_own_table, part.range.start, &run, &whole);
		av_notice_unseen_changes(whole.range);
		av_each_extent(whole, run) if (av_still_mapped(&whole, &mapping))
			av_keep(whole, av_pointer(whole.range.start));
	}
}

void av_before_protect(void *address, size_t length)
{
	struct av_range pages = pages_of(address, length);
	struct av_mapping mapping;
	int saved = errno;

	if (!lock_if_known(pages))
		return;
	if (!av_all_kept(pages)) {
		keep_whole_extents(pages);
		av_hold_peers_off(pages);
		for (uint64_t at = pages.start; at < pages.end && av_find_mapping(at, &mapping);
		     at = mapping.range.end)
			if (mapping.shared && mapping.range.start < pages.end)
				keep_registered(av_range_common(pages, mapping.range), false);
		av_registry_each(pages, mark_protected, &pages);
		av_let_peers_in();
	}
	unlock(saved);
}

/* The kernel refuses to discard locked pages, unless it is told to. Shared ones lose nothing. */
static void discard(struct av_range pages, int advice)
{
	struct av_mapping mapping;
	struct av_extent extent;

	if (advice == MADV_DONTNEED && av_is_locked(pages))
		return;
	if (av_find_mapping(pages.start, &mapping) && mapping.shared &&
	    !av_in_pages_file(&mapping) && mapping.range.end >= pages.end)
		return;
	keep(pages, true);
	av_each_extent(extent, pages) if (extent.backing.kind == AV_BACKING_ADOPTED &&
					  av_still_mapped(&extent, &mapping))
		av_replace_by_zeros(extent, mapping.protection);
	av_forget_unmapped(pages);
}

/* Adopted pages are never inherited, so their extents record what the program wants of a fork. */
static int advise_lastingly(struct av_range pages, int advice, unsigned set, unsigned cleared)
{
	bool about_fork = (set | cleared) & (AV_DONT_FORK | AV_WIPE_ON_FORK), done = true;
	struct av_extent extent;

	av_notice_unseen_changes(pages);
	av_each_extent(extent, pages)
	{
		if (extent.backing.kind != AV_BACKING_ADOPTED)
			continue;
		av_remove_extent(extent.range);
		extent.backing.advice = (uint16_t)((extent.backing.advice | set) & ~cleared);
		av_add_extent(extent);
		if (about_fork) {
			done &= av_kernel_advise((struct av_range){pages.start, extent.range.start},
						 advice);
			pages.start = extent.range.end;
		}
	}
	return av_kernel_advise(pages, advice) && done ? 0 : -1;
}

static bool has_adopted(struct av_range pages)
{
	struct av_extent extent;

	av_notice_unseen_changes(pages);
	av_each_extent(extent, pages) if (extent.backing.kind == AV_BACKING_ADOPTED) return true;
	return false;
}

int av_advise(void *address, size_t length, int advice,
	      int (*advise)(void *address, size_t length, int advice))
{
	struct av_range pages = pages_of(address, length);
	int saved = errno, result = 1;
	unsigned set, cleared;
	bool lasting = av_decode_advice(advice, &set, &cleared);

	if (set && !av_range_empty(pages) && lock()) {
		av_note_advice(pages, set);
		av_registry_unlock();
	}
	if (!lock_if_known(pages))
		return advise(address, length, advice);
	if (advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED) {
		discard(pages, advice);
	} else if (advice == MADV_FREE) {
		result = 0; /* the kernel frees no pinned page either */
	} else if (advice == MADV_REMOVE && has_adopted(pages)) {
		saved = EINVAL;
		result = -1;
	} else if (lasting && has_adopted(pages)) {
		result = advise_lastingly(pages, advice, set, cleared);
		saved = result ? errno : saved;
	}
	unlock(saved);
	return result == 1 ? advise(address, length, advice) : result;
}

bool av_has_adopted(void *address, size_t length)
{
	int saved = errno;

	if (!lock_if_known(pages_of(address, length)))
		return false;

	bool found = has_adopted(pages_of(address, length));

	unlock(saved);
	return found;
}

bool av_grow_in_place(void *address, size_t old_length, size_t new_length)
{
	struct av_range old = pages_of(address, old_length), grown = pages_of(address, new_length);
	struct av_mapping last;
	int saved = errno;
	void *added = NULL;

	if (grown.end > old.end && av_find_mapping(old.end - 1, &last) &&
	    last.range.start < old.end)
		added = av_kernel_map(old.end, grown.end - old.end, last.protection,
				      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	if (added)
		av_after_map(added, grown.end - old.end);
	errno = saved;
	return added;
}

/* The protection of pages that are wholly mapped, alike, and anonymous or adopted; else -1. */
static int uniform_protection(struct av_range pages)
{
	struct av_mapping mapping;
	int protection = -1;

	for (uint64_t at = pages.start; at < pages.end; at = mapping.range.end) {
		if (!av_find_mapping(at, &mapping) || mapping.range.start > at ||
		    ((mapping.inode || mapping.shared) && !av_in_pages_file(&mapping)) ||
		    (protection >= 0 && mapping.protection != protection))
			return -1;
		protection = mapping.protection;
	}
	return protection;
}

bool av_rejoin(void *address, size_t length)
{
	struct av_range pages = pages_of(address, length);
	int saved = errno;

	if (!av_pages_file_was_ever_used() || !lock())
		return false;

	int protection = uniform_protection(pages);
	bool joined = protection >= 0 && av_replace_by_copy(pages, protection);

	if (joined)
		av_forget_unmapped(pages);
	unlock(saved);
	return joined;
}
