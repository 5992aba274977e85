/* Holds arena memory back from reuse while a peer that was cut off could still write to it. */
#include "memory/access/retire.h"

#include <stdlib.h>

#include "memory/access/sections.h"

struct retired {
	struct retired *next;
	void *memory;
	size_t size;
};

static struct retired *_Atomic waiting;

static void hold_back(struct retired *list)
{
	while (list) {
		struct retired *entry = list;

		list = entry->next;
		entry->next = atomic_load(&waiting);
		while (!atomic_compare_exchange_weak(&waiting, &entry->next, entry))
			av_cpu_relax();
	}
}

void av_retire(void *memory, size_t size)
{
	if (!memory)
		return;
	if (av_any_section_cut()) {
		struct retired *entry = malloc(sizeof(*entry));

		/* Without an entry the memory is never reused, which is safe. */
		if (entry)
			*entry = (struct retired){NULL, memory, size};
		hold_back(entry);
		return;
	}
	av_arena_free(memory, size);

	struct retired *list = av_load(&waiting) ? atomic_exchange(&waiting, NULL) : NULL;

	/* The list may hold what was retired after we looked. */
	if (list && av_any_section_cut()) {
		hold_back(list);
		return;
	}
	for (struct retired *next; list; list = next) {
		next = list->next;
		av_arena_free(list->memory, list->size);
		free(list);
	}
}

/* A fork handler must not free. */
void av_retire_forget(void)
{
	atomic_store(&waiting, NULL);
}
