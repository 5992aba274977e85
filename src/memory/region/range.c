/* Pins, their revocation, and what becomes of them in a fork. */
#include "memory/region/range.h"

#include <errno.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/random.h>

#include "memory/access/remote_copy.h"
#include "memory/access/retire.h"
#include "memory/access/sections.h"
#include "memory/adopt/adopt.h"
#include "memory/adopt/budget.h"
#include "memory/adopt/snapshot.h"
#include "memory/region/registry.h"
#include "os/clock.h"
#include "os/fork.h"
#include "os/settings.h"
#include "os/valgrind.h"

#define EVERYWHERE ((struct av_range){0, UINT64_MAX})
#define HOLDS_NO_PAGES (AV_RANGE_ON_DEMAND | AV_RANGE_VOID)

static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool started;
/* For each pin, when it tried to adopt pages; 0 if it did not. */
static uint64_t *adopted_at;

static enum av_adoption adoption_for(unsigned flags, enum av_adoption otherwise)
{
	return flags & AV_RANGE_MUST_SHARE ? AV_ADOPT_LENDABLE : otherwise;
}

static bool adopt_again(av_range_id range_id, void *unused AV_UNUSED)
{
	const struct av_range_entry *entry = &av_own_table->pins[range_id];
	unsigned flags = av_load(&entry->flags);

	if (adopted_at[range_id] && flags & AV_RANGE_LIVE && !av_load(&entry->first_hole))
		av_adopt(av_pages_inside(av_entry_range(entry)),
			 adoption_for(flags, AV_ADOPT_IF_ALONE), true);
	return true;
}

/*
 * The child must have memory of its own from its first instruction, and as it was at the fork. Only
 * private pages give that, so the parent gives its pages back, and then adopts them again.
 */
static void before_fork(void)
{
	pthread_mutex_lock(&start_lock);
	av_registry_lock();
	if (!av_load(&started))
		return;
	av_release_pages(EVERYWHERE, AV_RELEASE_ORDINARY);
	av_release_strays();
	av_snapshot_take();
}

static void after_fork(void)
{
	av_registry_unlock();
	pthread_mutex_unlock(&start_lock);
}

static void in_parent(void)
{
	av_snapshot_drop();
	if (av_load(&started))
		av_registry_each(EVERYWHERE, adopt_again, NULL);
	after_fork();
}

static void in_child(void)
{
	av_snapshot_restore();
	av_registry_forget();
	av_sections_forget();
	av_guard_forget();
	av_maps_forget();
	av_retire_forget();
	av_own_table = NULL;
	av_store(&started, false);
	after_fork();
}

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

	if (!adopted_at)
		adopted_at = av_kernel_allocate(AV_MAX_RANGES * sizeof(*adopted_at));
	if (!av_own_table)
		av_own_table = av_arena_alloc(sizeof(*av_own_table));
	if (!adopted_at || !av_own_table || av_registry_start() || av_sections_start())
		return ENOMEM;
	av_own_table->canary = place_canary();
	av_own_table->allows_attach = mode != AV_MEMORY_COPY && av_own_table->canary;
	/* This lets any process of the user trace us, so only on request. */
	if (mode == AV_MEMORY_ATTACH)
		prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
	av_maps_start();
	av_adoption_start();
	av_serve_memory();
	av_release(&av_arena_header(av_arena)->root[AV_ROOT_RANGES], av_arena_offset(av_own_table));
	av_release(&started, true);
	return 0;
}

int av_memory_start(void)
{
	static const struct av_fork_handlers handlers = {before_fork, in_parent, in_child};

	if (av_acquire(&started))
		return 0;
	av_on_fork(AV_FORK_MEMORY, &handlers);
	pthread_mutex_lock(&start_lock);

	int error = av_load(&started) ? 0 : start();

	pthread_mutex_unlock(&start_lock);
	return error;
}

static bool wants_adoption(struct av_range range, unsigned flags)
{
	enum av_memory_mode mode = av_settings()->memory;

	if (flags & HOLDS_NO_PAGES || av_range_empty(av_pages_inside(range)))
		return false;
	if (flags & AV_RANGE_MUST_SHARE)
		return true;
	if (flags & AV_RANGE_PRIVATE)
		return false;
	return mode == AV_MEMORY_MAPPED ||
	       (mode == AV_MEMORY_AUTO && av_budget_allows_time(av_range_length(range)));
}

static av_range_id add_pin(struct av_range range, unsigned flags)
{
	struct av_range pages = av_pages_inside(range);
	bool adopting = wants_adoption(range, flags);

	if (!(flags & HOLDS_NO_PAGES))
		av_detach_vanished(av_pages_touched(range));

	bool in_use = adopting && av_registry_overlaps(pages);

	if (adopting && flags & AV_RANGE_MUST_SHARE)
		av_release_pages(pages, AV_RELEASE_ORDINARY);

	av_range_id range_id = av_registry_add(range, flags);

	if (!range_id)
		return 0;
	if (adopting)
		av_adopt(pages, adoption_for(flags, AV_ADOPT_PLAIN), in_use);
	adopted_at[range_id] = adopting ? av_now() : 0;
	atomic_fetch_or(&av_own_table->pins[range_id].flags, AV_RANGE_LIVE);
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
	*range_id = add_pin(range, flags);
	av_registry_unlock();
	return *range_id ? 0 : ENOMEM;
}

void av_revoke(uint32_t channel, av_range_id range_id)
{
	struct av_section_filter filter = {.channel = channel, .range_id = range_id};
	av_range_id held;

	av_raise_epoch(av_self);
	av_await_own_sections();
	if ((!channel && !range_id) || !av_await_peer_sections(&filter))
		return;
	/* A peer that was cut off still maps the old pages. Leave it with those. */
	av_registry_lock();
	while (av_settle_section(&filter, &held)) {
		const struct av_range_entry *entry = &av_own_table->pins[held];
		struct av_range pages = av_pages_touched(av_entry_range(entry));

		if (!(av_load(&entry->flags) & HOLDS_NO_PAGES) &&
		    av_release_pages(pages, AV_RELEASE_UNLENT))
			av_registry_each(pages, adopt_again, NULL);
	}
	av_registry_unlock();
}

static bool release_unpinned(struct av_range pages)
{
	struct av_extent extent;
	struct av_range gap;
	bool released = false;

	for (; av_first_extent(pages, &extent) && av_registry_first_gap(pages, &gap);
	     pages.start = gap.end)
		released |= av_release_pages(gap, 0);
	return released;
}

void av_deregister_range(av_range_id range_id)
{
	if (!range_id)
		return;

	struct av_range_entry *entry = &av_own_table->pins[range_id];
	struct av_range range = av_entry_range(entry);
	unsigned flags = atomic_fetch_and(&entry->flags, ~AV_RANGE_LIVE);

	av_revoke(0, range_id);
	av_registry_lock();

	uint64_t began = av_now();

	av_registry_remove(range_id);
	if (!(flags & AV_RANGE_ON_DEMAND) && release_unpinned(av_pages_touched(range)) &&
	    adopted_at[range_id])
		av_budget_charge_release(av_range_length(range), av_now() - began,
					 began - adopted_at[range_id]);
	av_registry_unlock();
}

void av_describe_range(av_range_id range_id, uint64_t *adopted, uint64_t *detached)
{
	const struct av_range_entry *entry = &av_own_table->pins[range_id];
	struct av_range rest = av_entry_range(entry);
	struct av_extent extent;

	*adopted = *detached = 0;
	while (!av_range_empty(rest) && !(av_load(&entry->flags) & HOLDS_NO_PAGES)) {
		struct av_range run = rest;

		if (av_hole_at(av_own_table, entry, rest.start, &run))
			*detached += av_range_length(run);
		else if (av_page_state(av_own_table, rest.start, &run, &extent) == AV_PAGE_ADOPTED)
			*adopted += av_range_length(run);
		rest.start = run.end;
	}
}
