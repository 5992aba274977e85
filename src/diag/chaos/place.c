/* Turns call stacks into places, once each. */
#include "diag/chaos/place.h"

#include <execinfo.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "diag/site.h"
#include "os/clock.h"
#include "os/lock.h"
#include "os/scratch.h"

#define BUCKETS 256
#define STACK_DEPTH 12   /* our own frames, and those that a place can show */
#define MOST_STACKS 2048 /* beyond this a site's callers are not told apart */

struct entry {
	struct av_chaos_place place;
	const void *site;
	uintptr_t callers; /* a hash */
	struct entry *next;
};

static struct av_lock lock;
static struct entry *_Atomic buckets[BUCKETS];
static _Atomic unsigned entry_count;
static _Atomic uint64_t stopped_at, time_lost;

/* The time lost rises before the clock goes on, so a reader that meets the change is only early. */
uint64_t av_chaos_now(void)
{
	uint64_t stopped = atomic_load(&stopped_at);

	return (stopped ? stopped : av_now()) - atomic_load(&time_lost);
}

uint64_t av_chaos_deadline(uint64_t time)
{
	uint64_t now = av_chaos_now();

	return av_now() + (time > now ? time - now : 0);
}

static uintptr_t hash_callers(void)
{
	void *stack[STACK_DEPTH];
	uintptr_t hash = 0;

	for (int depth = backtrace(stack, STACK_DEPTH); depth--;)
		hash = hash * 1000003 + (uintptr_t)stack[depth];
	return hash;
}

static void add_frame_label(struct av_text *labels, const struct av_stack_frame *frame)
{
	const char *slash = strrchr(frame->file, '/');
	size_t before = labels->length;
	AV_TEXT(label, 192);

	if (frame->line)
		av_text_add(&label, "%s:%u", slash ? slash + 1 : frame->file, frame->line);
	else
		av_text_add(&label, "%s+0x%" PRIxPTR, frame->object, frame->offset);
	av_chaos_add_label(labels, label.data);
	/* Half a label would match nothing, and the name needs room too. */
	if (labels->length + 48 > labels->size)
		labels->data[labels->length = before] = '\0';
}

static void describe(struct av_chaos_place *place, const void *site)
{
	struct av_text labels = av_text_in(place->labels, sizeof(place->labels));
	struct av_text stack = av_text_in(place->stack, sizeof(place->stack));
	AV_SCRATCH(struct av_place, frames, 1);
	uint64_t since = av_now();

	atomic_store(&stopped_at, since);
	av_site_resolve(site, frames);
	atomic_fetch_add(&time_lost, av_now() - since);
	atomic_store(&stopped_at, 0);
	for (unsigned i = 0; i < frames->count; i++)
		add_frame_label(&labels, &frames->frames[i]);
	av_chaos_add_label(&labels, place->name);
	av_text_add_place(&stack, frames);
}

static struct entry *find(struct entry *entry, const void *site, uintptr_t callers,
			  const char *name)
{
	while (entry && (entry->site != site || entry->place.name != name ||
			 (entry->callers != callers && av_load(&entry_count) < MOST_STACKS)))
		entry = entry->next;
	return entry;
}

const struct av_chaos_place *av_chaos_place(const void *site, const char *name)
{
	struct entry *_Atomic *bucket = &buckets[(uintptr_t)site % BUCKETS];
	uintptr_t callers = site ? hash_callers() : 0;
	struct entry *entry = find(av_acquire(bucket), site, callers, name);

	if (entry)
		return &entry->place;
	av_lock(&lock);
	entry = find(av_load(bucket), site, callers, name);
	if (!entry && (entry = malloc(sizeof(*entry)))) {
		entry->place.name = name;
		entry->site = site;
		entry->callers = callers;
		entry->next = av_load(bucket);
		describe(&entry->place, site);
		av_add(&entry_count, 1);
		av_release(bucket, entry);
	}
	av_unlock(&lock);
	return entry ? &entry->place : NULL;
}

void av_chaos_places_forget(void)
{
	lock = (struct av_lock){0};
	av_store(&stopped_at, 0);
}
