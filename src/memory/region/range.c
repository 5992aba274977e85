/* The start of memory/, and the registration and deregistration of ranges. */
#include "memory/region/range.h"

#include <errno.h>
#include <sys/prctl.h>
#include <sys/random.h>

#include "memory/access/notes.h"
#include "memory/access/sections.h"
#include "memory/adopt/adopt.h"
#include "memory/adopt/budget.h"
#include "memory/region/advice.h"
#include "memory/region/backing.h"
#include "memory/region/fork.h"
#include "memory/region/kept.h"
#include "memory/region/registry.h"
#include "memory/region/retry.h"
#include "os/clock.h"
#include "os/settings.h"
#include "os/valgrind.h"

#define HOLDS_NO_PAGES (AV_RANGE_ON_DEMAND | AV_RANGE_VOID)
#define LARGE_POOL (UINT64_C(16) << 20)

/* No later image of this process, and no later owner of its pid, has this page. */
static uint64_t place_canary(void)
{
	uint64_t random = av_now() * UINT64_C(0x9e3779b97f4a7c15);

	syscall(SYS_getrandom, &random, sizeof(random), GRND_NONBLOCK);

	/* Between 4 and 256 GiB, where the kernel and the sanitizers rarely put anything. */
	uint64_t hint = ((UINT64_C(4) << 30) + random % (UINT64_C(252) << 30)) & -av_page_size();
	uint64_t page = (uintptr_t)av_kernel_map(hint, av_page_size(), AV_READ_WRITE,
						 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	av_kernel_advise((struct av_range){page, page + av_page_size()}, MADV_DONTFORK);
	return page;
}

static int start(void)
{
	enum av_memory_mode mode = av_settings()->memory;
	struct av_memory_table *table = av_arena_alloc(sizeof(*table));

	if (!table || av_registry_start() || av_sections_start())
		return ENOMEM;
	table->canary = place_canary();
	table->ipc_namespace = av_ipc_namespace();
	table->allows_cma = mode != AV_MEMORY_COPY && table->canary;
	/* This lets any process of the user trace us, so only on request. */
	if (mode == AV_MEMORY_ATTACH)
		prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
	av_maps_start();
	av_adoption_start();
	av_serve_memory(av_retry_range);
	av_own_table = table;
	av_release(&av_arena_header(av_arena)->root[AV_ROOT_RANGES], av_arena_offset(table));
	return 0;
}

int av_memory_start(void)
{
	if (av_memory_table(av_arena))
		return 0;
	av_memory_watch_forks();
	av_adoption_prepare();
	av_registry_lock();

	int error = av_own_table ? 0 : start();

	av_registry_unlock();
	return error;
}

/* To adopt a part of a huge page breaks it up for good, which only traffic can justify. */
static bool is_worth_adopting_at_once(struct av_range range)
{
	uint64_t length = av_range_length(range);

	return av_budget_allows_time(length) &&
	       (length >= AV_HUGE_PAGE || !av_may_have_huge_advice(range));
}

static enum av_reason back(av_range_id range_id, unsigned flags, struct av_range range)
{
	enum av_memory_mode mode = av_settings()->memory;

	if (flags & HOLDS_NO_PAGES)
		return flags & AV_RANGE_VOID ? AV_NO_REASON : AV_REASON_ON_DEMAND;
	if (flags & AV_RANGE_PRIVATE)
		return AV_REASON_NO_ACCESS;
	if (!(flags & AV_RANGE_MUST_SHARE) && mode != AV_MEMORY_MAPPED) {
		if (mode != AV_MEMORY_AUTO)
			return AV_REASON_OPTION;
		if (!is_worth_adopting_at_once(range))
			return av_back_range(range_id, AV_SHARE_ONLY);
	}
	return av_back_range(range_id, AV_ADOPT_ALL);
}

static av_range_id add_range(struct av_range range, unsigned flags)
{
	if (!(flags & HOLDS_NO_PAGES))
		av_notice_unseen_changes(av_pages_touched(range));

	av_range_id range_id = av_registry_add(range, flags);
	struct av_range_entry *entry = &av_own_table->ranges[range_id];
	struct av_registration *registration = av_registration(range_id);

	if (!range_id)
		return 0;

	uint64_t began = av_now(), moves = av_moves_so_far();

	av_store(&entry->reason, back(range_id, flags, range));
	registration->made_at = av_now();
	registration->cost = av_moves_so_far() == moves ? 0 : registration->made_at - began;
	registration->retry.delay = 0;
	av_budget_charge_registration(registration->cost);
	atomic_fetch_or(&entry->flags, AV_RANGE_LIVE);
	return range_id;
}

int av_register_range(uint64_t address, uint64_t length, unsigned flags, av_range_id *range_id,
		      uint64_t *bad_address)
{
	struct av_range range = {address, address + AV_MIN(length, UINT64_MAX - address)};
	int error = av_memory_start();

	if (!error && !(flags & HOLDS_NO_PAGES))
		error = av_memory_check(address, length, flags & AV_RANGE_WRITABLE, bad_address);
	if (error)
		return error;
	/* valgrind will not see what peers write. */
	if (flags & AV_RANGE_WRITABLE && !(flags & HOLDS_NO_PAGES))
		av_valgrind(AV_VALGRIND_DEFINED_IF_ADDRESSABLE, address, length);
	av_registry_lock();
	*range_id = add_range(range, flags);
	av_registry_unlock();
	return *range_id ? 0 : ENOMEM;
}

/* A large pool is mostly freed next, and then its pages need not be copied back at all. */
static bool release_can_wait(struct av_range range)
{
	struct av_extent extent;

	return av_settings()->memory == AV_MEMORY_AUTO && av_range_length(range) >= LARGE_POOL &&
	       av_first_extent(av_pages_touched(range), &extent) &&
	       extent.backing.kind == AV_BACKING_ADOPTED;
}

void av_deregister_range(av_range_id range_id)
{
	if (!range_id)
		return;

	struct av_range_entry *entry = &av_own_table->ranges[range_id];
	struct av_range range = av_entry_range(entry);
	unsigned flags = atomic_fetch_and(&entry->flags, ~AV_RANGE_LIVE);

	av_revoke(0, range_id);
	av_registry_lock();

	const struct av_registration *registration = av_registration(range_id);
	uint64_t began = av_now();

	av_drop_holes(range_id);
	av_registry_remove(range_id);
	if (!(flags & HOLDS_NO_PAGES) &&
	    (release_can_wait(range) || av_release_unused(av_pages_touched(range))))
		av_release_later();
	if (registration->cost)
		av_budget_charge_lifetime(av_range_length(range),
					  registration->cost + av_now() - began,
					  began - registration->made_at);
	av_registry_unlock();
}

enum av_reason av_describe_range(av_range_id range_id, uint64_t *mapped)
{
	const struct av_range_entry *entry = &av_own_table->ranges[range_id];
	struct av_range rest = av_entry_range(entry);
	enum av_reason reason = av_load(&entry->reason), missing = AV_NO_REASON;

	*mapped = 0;
	if (av_load(&entry->flags) & HOLDS_NO_PAGES || reason == AV_REASON_OPTION)
		return reason;
	while (!av_range_empty(rest)) {
		struct av_range run = rest;
		const struct av_hole *hole = av_hole_at(av_own_table, entry, rest.start, &run);
		struct av_extent extent;

		if (hole ? av_hole_pointer(hole, run.start) != NULL
			 : av_page_state(av_own_table, rest.start, &run, &extent) == AV_PAGE_BACKED)
			*mapped += av_range_length(run);
		else
			missing = hole || !reason ? AV_REASON_UNMAPPED : reason;
		rest.start = run.end;
	}
	return missing;
}
