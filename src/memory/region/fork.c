/*
 * The parent's pages stay where they are, and are not inherited. The child gets a snapshot, which
 * is brought up to date inside libc's fork, when the allocators' locks are held, and is put in
 * place before libc touches the child's heap.
 */
#include "memory/region/fork.h"

#include <errno.h>

#include "memory/access/retire.h"
#include "memory/access/sections.h"
#include "memory/adopt/adopt.h"
#include "memory/adopt/fork_hook.h"
#include "memory/adopt/pages_file.h"
#include "memory/adopt/snapshot.h"
#include "memory/adopt/stacks.h"
#include "memory/region/backing.h"
#include "memory/region/kept.h"
#include "memory/region/objects.h"
#include "memory/region/registry.h"
#include "memory/region/retry.h"
#include "os/fork.h"

static bool child_can_start;

/* Returns whether all of them are private now. */
static bool make_private(struct av_range pages)
{
	struct av_mapping mapping;
	struct av_extent extent;
	bool all = true;

	av_each_extent(extent,
		       av_pages_touched(pages)) if (extent.backing.kind == AV_BACKING_ADOPTED &&
						    av_still_mapped(&extent, &mapping)) all &=
		!av_release_pages(extent, mapping.protection);
	return all;
}

/* The child needs its stack and its TLS before it can put the snapshot in place. */
static void take_snapshot(struct av_range stack)
{
	struct av_range own[AV_THREAD_PARTS];

	child_can_start = true;
	if (!av_own_table)
		return;
	av_find_strays();
	av_this_thread(own);
	for (size_t i = 0; i < AV_COUNT(own); i++)
		child_can_start &= make_private(own[i]);
	child_can_start &= av_range_empty(stack) || make_private(stack);
	av_snapshot_take();
}

static bool finish_snapshot(void)
{
	if (child_can_start && av_snapshot_finish())
		return true;
	errno = ENOMEM;
	return false;
}

static pid_t fork_with_snapshot(av_fork_function *real_fork)
{
	uint64_t signals = av_block_signals();
	pid_t child = finish_snapshot() ? real_fork() : -1;

	if (child)
		av_snapshot_resume(child > 0);
	else
		av_snapshot_restore();
	av_restore_signals(signals);
	return child;
}

static void prepare(void)
{
	av_registry_lock();
	take_snapshot((struct av_range){0, 0});
	if (!av_snapshot_exists() ||
	    (!av_is_starting_over() && av_fork_hook_set(fork_with_snapshot)))
		return;
	/* Without the hook, what cannot be made private comes with the child's handler. */
	av_snapshot_drop();
	make_private((struct av_range){0, INT64_MAX});
	av_snapshot_take();
	av_snapshot_finish();
	av_snapshot_resume(false);
}

static void in_parent(void)
{
	av_fork_hook_clear();
	av_snapshot_drop();
	av_registry_unlock();
}

static void forget(void)
{
	av_table_forget();
	av_registry_forget();
	av_kept_forget();
	av_objects_forget();
	av_retry_forget();
	av_sections_forget();
	av_adoption_forget();
	av_maps_forget();
	av_retire_forget();
}

static void in_child(void)
{
	av_fork_hook_clear();
	av_snapshot_restore();
	forget();
	av_registry_unlock();
}

__attribute__((constructor)) void av_memory_watch_forks(void)
{
	static const struct av_fork_handlers handlers = {prepare, in_parent, in_child};

	av_on_fork(AV_FORK_MEMORY, &handlers);
}

bool av_begin_raw_fork(struct av_raw_fork *fork, struct av_range stack, bool parent_waits)
{
	/* A signal handler may have interrupted a call of ours. */
	fork->locked = av_pages_file_is_ours() && !av_registry_is_ours();
	if (fork->locked) {
		av_registry_lock();
		take_snapshot(stack);
	}
	fork->signals = av_block_signals();

	bool ready = !fork->locked || finish_snapshot();

	if (fork->locked && parent_waits)
		av_snapshot_resume(false);
	return ready;
}

void av_end_raw_fork(const struct av_raw_fork *fork, bool has_child)
{
	int saved = errno;

	if (fork->locked) {
		av_snapshot_resume(has_child);
		in_parent();
	}
	av_restore_signals(fork->signals);
	errno = saved;
}

void av_enter_child(const struct av_raw_fork *fork)
{
	if (fork->locked) {
		av_snapshot_restore();
		forget();
		av_registry_unlock();
	}
	av_restore_signals(fork->signals);
}
