/* The numbers of the registered ranges, and their interval tree. */
#include "memory/region/registry.h"

#include <errno.h>
#include <pthread.h>

#include "os/sparse.h"

#define TABLE_BYTES (AV_MAX_RANGES * sizeof(struct av_registration))

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static AV_THREAD_LOCAL bool holding;
static _Atomic uint64_t lowest_start, highest_end;

static struct registry {
	struct av_registration *registrations;
	struct av_interval *root;
	av_range_id first_free, used;
} registry;

void av_registry_lock(void)
{
	pthread_mutex_lock(&lock);
	holding = true;
}

bool av_registry_try_lock(void)
{
	return holding = pthread_mutex_trylock(&lock) == 0;
}

void av_registry_unlock(void)
{
	holding = false;
	pthread_mutex_unlock(&lock);
}

bool av_registry_is_ours(void)
{
	return holding;
}

int av_registry_start(void)
{
	if (!registry.registrations)
		registry.registrations = av_map_sparse(TABLE_BYTES);
	return registry.registrations ? 0 : ENOMEM;
}

/* The table stays mapped, because the list of sparse mappings may be locked. */
void av_registry_forget(void)
{
	if (registry.registrations)
		av_kernel_advise(av_range_at(registry.registrations, TABLE_BYTES), MADV_DONTNEED);
	registry = (struct registry){.registrations = registry.registrations};
	av_store(&highest_end, 0);
}

bool av_registry_may_overlap(struct av_range range)
{
	return range.start < av_load(&highest_end) && range.end > av_load(&lowest_start);
}

struct av_registration *av_registration(av_range_id range_id)
{
	return &registry.registrations[range_id];
}

static struct av_interval *lowest_in(struct av_range range)
{
	return av_interval_find(registry.root, range.start, range.end, NULL, NULL);
}

static void publish_bounds(void)
{
	av_store(&lowest_start, registry.root ? lowest_in(AV_EVERYWHERE)->start : 0);
	av_store(&highest_end, registry.root ? registry.root->highest_end : 0);
}

av_range_id av_registry_add(struct av_range range, unsigned flags)
{
	av_range_id range_id = registry.first_free;

	if (range_id)
		registry.first_free = av_registration(range_id)->next_free;
	else if (registry.used < AV_MAX_RANGES - 1)
		range_id = ++registry.used;
	else
		return 0;

	struct av_range_entry *entry = &av_own_table->ranges[range_id];
	struct av_interval *interval = &av_registration(range_id)->interval;

	av_store(&entry->start, range.start);
	av_store(&entry->end, range.end);
	av_store(&entry->flags, flags);
	av_store(&entry->traffic, 0);
	av_store(&entry->wanted, false);
	*interval = (struct av_interval){0};
	if (!(flags & (AV_RANGE_ON_DEMAND | AV_RANGE_VOID)) && !av_range_empty(range)) {
		*interval = (struct av_interval){.start = range.start, .end = range.end};
		av_interval_insert(&registry.root, interval);
		publish_bounds();
	}
	return range_id;
}

void av_registry_remove(av_range_id range_id)
{
	struct av_registration *registration = av_registration(range_id);

	if (registration->interval.end) {
		av_interval_remove(&registry.root, &registration->interval);
		publish_bounds();
	}
	registration->next_free = registry.first_free;
	registry.first_free = range_id;
}

struct visitor {
	void (*visit)(av_range_id range_id, void *argument);
	void *argument;
};

static bool visit_and_go_on(struct av_interval *interval, void *argument)
{
	const struct visitor *visitor = argument;
	struct av_registration *found = av_container(interval, struct av_registration, interval);

	visitor->visit((av_range_id)(found - registry.registrations), visitor->argument);
	return false;
}

void av_registry_each(struct av_range range, void (*visit)(av_range_id range_id, void *argument),
		      void *argument)
{
	av_interval_find(registry.root, range.start, range.end, visit_and_go_on,
			 &(struct visitor){visit, argument});
}

bool av_registry_overlaps(struct av_range range)
{
	return !av_range_empty(range) && lowest_in(range);
}

bool av_registry_first_gap(struct av_range pages, struct av_range *gap)
{
	const struct av_interval *next;

	for (*gap = pages; !av_range_empty(*gap) && (next = lowest_in(*gap));) {
		struct av_range touched =
			av_pages_touched((struct av_range){next->start, next->end});

		if (touched.start > gap->start)
			gap->end = touched.start;
		else
			gap->start = touched.end;
	}
	return !av_range_empty(*gap);
}
