/* Decides which pages may move, keeps peers off them meanwhile, and publishes the outcome. */
#include "memory/adopt/adopt.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "memory/access/revocable.h"
#include "memory/access/sections.h"
#include "memory/adopt/budget.h"
#include "memory/adopt/fork_hook.h"
#include "memory/adopt/hold.h"
#include "memory/adopt/interrupted.h"
#include "memory/adopt/move.h"
#include "memory/adopt/outsiders.h"
#include "memory/adopt/pages_file.h"
#include "memory/adopt/pins.h"
#include "memory/adopt/stacks.h"
#include "memory/region/advice.h"
#include "memory/region/kept.h"
#include "os/engine.h"

/* Bounds both the memory that exists twice and the time for which threads are held. */
#define STEP_BYTES (UINT64_C(16) << 20)

/* Of glibc 2.35. It takes no lock, and fills at most 12 words. */
static int (*find_object)(void *address, uint64_t result[16]);
static bool always_huge;
static uint64_t moves;

static void prepare(void)
{
	char modes[64];

	find_object = dlsym(RTLD_DEFAULT, "_dl_find_object");
	always_huge = av_read_small_file("/sys/kernel/mm/transparent_hugepage/enabled", modes,
					 sizeof(modes)) &&
		      strstr(modes, "[always]");
	av_stacks_prepare();
	av_interrupted_prepare();
	av_fork_hook_prepare();
	dlerror();
}

void av_adoption_prepare(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, prepare);
	av_outsiders_start();
}

void av_adoption_start(void)
{
	av_pages_file_start(av_self->pages_fd);
	av_budget_start();
}

void av_adoption_forget(void)
{
	av_pages_file_forget();
	av_hold_forget();
	av_outsiders_forget();
}

uint64_t av_moves_so_far(void)
{
	return moves;
}

/* Other private mappings of files would no longer go back to the file after MADV_DONTNEED. */
static bool is_static_data(const struct av_mapping *mapping)
{
	uint64_t object[16];

	return find_object && !find_object(av_pointer(mapping->range.start), object);
}

static enum av_reason why_not(const struct av_mapping *mapping, bool must_share)
{
	if (av_pages_file_fd() < 0)
		return AV_REASON_NO_PAGES_FILE;
	if (must_share)
		return mapping->protection & PROT_READ ? AV_NO_REASON : AV_REASON_READ_ONLY;
	if (mapping->kind == AV_MAPPING_SPECIAL)
		return AV_REASON_STACK;
	if (mapping->protection != AV_READ_WRITE)
		return AV_REASON_READ_ONLY;
	if (mapping->inode && !is_static_data(mapping))
		return AV_REASON_PRIVATE_FILE;
	/* Our peers probably lack them too, and so would not map the pages. */
	if (!av_has_sequences())
		return AV_REASON_NO_SEQUENCES;
	return av_fork_hook_works() ? AV_NO_REASON : AV_REASON_NO_FORK_HOOK;
}

/* The offset for pages that would continue the extent at address, or 0. */
static uint64_t offset_beside(uint64_t address, struct av_range pages)
{
	struct av_extent neighbour;

	if (!av_first_extent((struct av_range){address, address + 1}, &neighbour) ||
	    neighbour.backing.kind != AV_BACKING_ADOPTED)
		return 0;

	uint64_t offset = neighbour.backing.offset + (pages.start - address);
	struct av_range offsets = {offset, offset + av_range_length(pages)};

	if (offset / AV_SLOT_BYTES != neighbour.backing.offset / AV_SLOT_BYTES ||
	    !av_pages_file_in_one_slot(offsets) || !av_offsets_are_free(offsets))
		return 0;
	av_pages_file_punch(offsets);
	return offset;
}

/*
 * Pages share a slot only if a range spans both. Otherwise they may be two of malloc's mappings,
 * and realloc would grow the one into the other's pages.
 */
static uint64_t offset_in_old_slot(struct av_range registered, struct av_range pages)
{
	uint64_t offset =
		registered.start < pages.start ? offset_beside(pages.start - 1, pages) : 0;

	return offset || registered.end <= pages.end ? offset : offset_beside(pages.end, pages);
}

static struct av_range first_step(struct av_range pages)
{
	return (struct av_range){pages.start,
				 AV_MIN(pages.end, av_align_up(pages.start + 1, STEP_BYTES))};
}

/* Asking is slow, so a large range asks once, and its later steps go by the step before. */
static unsigned advice_for(struct av_range registered, struct av_range run)
{
	static struct av_range rest;
	static uint64_t asked_at;
	static unsigned advice;

	if (registered.start >= run.start || rest.start != run.start || rest.end != run.end ||
	    asked_at != moves - 1)
		advice = av_advice_on(run);
	asked_at = moves;
	rest = (struct av_range){first_step(run).end, run.end};
	return advice;
}

static void restore_huge_pages(struct av_extent extent)
{
	unsigned advice = extent.backing.advice;
	struct av_range whole = {av_align_up(extent.range.start, AV_HUGE_PAGE),
				 extent.range.end & -AV_HUGE_PAGE};

	if (!(advice & AV_HUGE_PAGES || (always_huge && !(advice & AV_NO_HUGE_PAGES))))
		return;
	/* One call stops at the first huge page that has no data. */
	for (uint64_t at = whole.start; at < whole.end; at += AV_HUGE_PAGE)
		av_kernel_advise((struct av_range){at, at + AV_HUGE_PAGE}, MADV_COLLAPSE);
}

static void begin_move(struct av_range pages)
{
	moves++;
	av_hold_peers_off(pages);
	av_outsiders_step();
}

static void end_move(void)
{
	av_outsiders_step();
	av_let_peers_in();
}

static enum av_reason adopt_step(struct av_extent *extent, const struct av_mapping *mapping)
{
	begin_move(extent->range);

	enum av_reason reason = av_move_in(extent, mapping);

	if (!reason)
		av_add_extent(*extent);
	end_move();
	if (!reason)
		restore_huge_pages(*extent);
	return reason;
}

enum av_reason av_adopt(const struct av_range_entry *entry, const struct av_mapping *mapping,
			struct av_range *run, enum av_effort effort)
{
	struct av_range registered = av_entry_range(entry);
	bool must_share = av_load(&entry->flags) & AV_RANGE_MUST_SHARE;
	enum av_reason reason = why_not(mapping, must_share);

	if (reason || effort == AV_SHARE_ONLY)
		return reason ? reason : AV_REASON_DEFERRED;
	if (av_starts_on_stack(run, must_share ? NULL : mapping))
		return AV_REASON_STACK;

	struct av_extent extent = {.range = first_step(*run)};
	uint64_t offset = offset_in_old_slot(registered, extent.range);
	unsigned advice = advice_for(registered, *run);

	if (!av_budget_allows_extent(offset || must_share || effort == AV_ADOPT_A_STEP))
		return AV_REASON_TOO_MANY;
	if (!offset && !(offset = av_pages_file_new_slot(run->start)))
		return AV_REASON_NO_PAGES_FILE;
	extent.backing = av_pages_file_backing(offset);
	extent.backing.advice = (uint16_t)advice;
	reason = adopt_step(&extent, mapping);
	/* A pin on a partial page may be a neighbour's, and says nothing of the rest. */
	if (reason == AV_REASON_PINNED && run->start < registered.start)
		run->end = run->start + av_page_size();
	if (reason)
		return reason;

	bool more = extent.range.end < run->end;

	run->end = extent.range.end;
	return more && effort == AV_ADOPT_A_STEP ? AV_REASON_UNFINISHED : AV_NO_REASON;
}

static bool would_split(struct av_range part)
{
	struct av_range run = AV_EVERYWHERE;
	struct av_extent whole;

	av_page_state(av_own_table, part.start, &run, &whole);
	return run.start < part.start && run.end > part.end;
}

enum av_reason av_release_pages(struct av_extent extent, int protection)
{
	if (av_extent_count() >= AV_MAX_EXTENTS / 4 * 3 && would_split(extent.range))
		return AV_REASON_TOO_MANY;
	/* No test can clear a shared page, so the threads need not be disturbed. */
	if (av_pinners_were_found() && av_find_pinners(false))
		return AV_REASON_MAY_BE_PINNED;
	for (struct av_range rest = extent.range; !av_range_empty(rest);) {
		struct av_extent step = av_extent_part(extent, first_step(rest));

		if (rest.start != extent.range.start && av_on_engine_thread())
			return AV_REASON_UNFINISHED;
		begin_move(step.range);

		enum av_reason reason = av_move_out(step, protection);

		if (!reason)
			av_remove_extent(step.range);
		end_move();
		if (reason)
			return reason;
		av_free_backing(step);
		rest.start = step.range.end;
	}
	return AV_NO_REASON;
}
