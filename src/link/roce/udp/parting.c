/* This process's list of parting packets. */
#include "link/roce/udp/parting.h"

#include <string.h>

#include "ipc/arena.h"
#include "os/lock.h"

static struct av_lock lock;
static struct av_parting *head; /* it never has a message */
static uint32_t first_free;

static bool ensure_head(void)
{
	if (!head)
		head = av_arena_alloc(sizeof(*head));
	return head;
}

uint32_t av_parting_list(void)
{
	av_lock(&lock);
	uint32_t offset = ensure_head() ? av_arena_offset(head) : 0;

	av_unlock(&lock);
	return offset;
}

static struct av_parting *take_entry(void)
{
	struct av_parting *parting = av_arena_at(av_arena, first_free, sizeof(*parting));

	if (parting) {
		first_free = parting->next_free;
		return parting;
	}
	parting = ensure_head() ? av_arena_alloc(sizeof(*parting)) : NULL;
	if (parting) {
		av_store(&parting->next, av_load(&head->next));
		av_release(&head->next, av_arena_offset(parting));
	}
	return parting;
}

struct av_parting *av_parting_create(const struct av_parting_address *address)
{
	av_lock(&lock);
	struct av_parting *parting = take_entry();

	av_unlock(&lock);
	if (parting)
		parting->address = *address;
	return parting;
}

static void replace_message(struct av_parting *parting, uint64_t message)
{
	uint64_t old = atomic_exchange(&parting->message, message);

	if (old && av_parting_is_mad(parting))
		av_arena_free(av_arena_at(av_arena, (uint32_t)old, AV_MAD_BYTES), AV_MAD_BYTES);
}

void av_parting_set_mad(struct av_parting *parting, const uint8_t *mad)
{
	void *copy = mad ? av_arena_alloc(AV_MAD_BYTES) : NULL;

	if (copy)
		memcpy(copy, mad, AV_MAD_BYTES);
	replace_message(parting, av_arena_offset(copy));
}

void av_parting_destroy(struct av_parting *parting)
{
	if (!parting)
		return;
	replace_message(parting, 0);
	av_lock(&lock);
	parting->next_free = first_free;
	first_free = av_arena_offset(parting);
	av_unlock(&lock);
}

void av_parting_forget(void)
{
	lock = (struct av_lock){0};
	head = NULL;
	first_free = 0;
}
