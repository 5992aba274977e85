/* The table of keys, and what a key allows. */
#include "device/keys.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>

#include "device/domain.h"
#include "os/clock.h"
#include "os/settings.h"

#define INDEX_BITS 22
#define INDEX_MASK ((1U << INDEX_BITS) - 1)
#define TAG_BITS 8
/* Index 0 would allow key 0, and index 1 the key that ends an mlx5 receive list. */
#define FIRST_INDEX 2
/* Explanations read dead keys' entries, so one is reused only after this many more. */
#define RESTING_SLOTS 1024

_Static_assert(sizeof(struct av_key_entry) == AV_CACHE_LINE, "a check reads one line");

struct av_lock av_keys_lock;

static struct av_key_table *own_table;
static struct {
	uint32_t *next; /* for each free slot, the one freed after it */
	uint32_t oldest, newest, count;
} free_slots;
static uint8_t random_bytes[256];
static unsigned random_left;

static uint32_t slot_of_index(const struct av_key_table *table, uint32_t index)
{
	uint32_t mixed = index * table->secret[0] & INDEX_MASK;

	mixed ^= mixed >> INDEX_BITS / 2;
	return (mixed * table->secret[1] ^ table->secret[2]) & INDEX_MASK;
}

/* Of an odd number, modulo 2^32: each of Newton's steps doubles the bits that are right. */
static uint32_t inverse(uint32_t odd)
{
	uint32_t result = odd;

	for (int step = 0; step < 4; step++)
		result *= 2 - odd * result;
	return result;
}

static uint32_t index_of_slot(const struct av_key_table *table, uint32_t slot)
{
	uint32_t mixed = (slot ^ table->secret[2]) * inverse(table->secret[1]) & INDEX_MASK;

	mixed ^= mixed >> INDEX_BITS / 2;
	return mixed * inverse(table->secret[0]) & INDEX_MASK;
}

static uint8_t random_byte(void)
{
	if (!random_left) {
		if (getrandom(random_bytes, sizeof(random_bytes), GRND_NONBLOCK) !=
		    sizeof(random_bytes))
			for (size_t i = 0; i < sizeof(random_bytes); i++)
				random_bytes[i] +=
					(uint8_t)(av_now() * UINT64_C(0x9e3779b97f4a7c15) >> 56);
		random_left = sizeof(random_bytes);
	}
	return random_bytes[--random_left];
}

int av_keys_start(void)
{
	if (av_key_table(av_arena))
		return 0;
	/* In a forked child, what follows still holds the parent's values. */
	av_keys_lock = (struct av_lock){0};
	random_left = 0;
	free_slots.count = 0;
	if (!free_slots.next)
		free_slots.next = calloc(AV_MAX_KEYS + 1, sizeof(*free_slots.next));
	own_table = free_slots.next ? av_arena_alloc(sizeof(*own_table)) : NULL;
	if (!own_table)
		return ENOMEM;
	for (size_t i = 0; i < AV_COUNT(own_table->secret); i++)
		own_table->secret[i] = (uint32_t)random_byte() << 16 |
				       (uint32_t)random_byte() << 8 | random_byte() | 1;
	own_table->distinct_rkeys = !av_settings()->as_mlx5;
	av_store(&own_table->slots_used, 1);
	av_release(&av_arena_header(av_arena)->root[AV_ROOT_KEYS], av_arena_offset(own_table));
	return 0;
}

struct av_key_table *av_key_table(char *arena)
{
	return av_arena_root(arena, AV_ROOT_KEYS, sizeof(struct av_key_table));
}

/* Looking no further than what was used keeps a wild key from filling the sparse table. */
static struct av_key_entry *used_entry(struct av_key_table *table, uint64_t slot)
{
	return slot && slot <= AV_MAX_KEYS && slot < av_acquire(&table->slots_used)
		       ? &table->entries[slot]
		       : NULL;
}

struct av_key_entry *av_key_entry(char *arena, uint32_t key)
{
	struct av_key_table *table = av_key_table(arena);

	return table ? used_entry(table, slot_of_index(table, key >> TAG_BITS & INDEX_MASK)) : NULL;
}

struct av_key_entry *av_key_dma_entry(char *arena, uint64_t dma_address)
{
	struct av_key_table *table = av_key_table(arena);
	struct av_key_entry *entry = table ? used_entry(table, dma_address >> 32) : NULL;

	return entry && av_acquire(&entry->live_key) && entry->kind == AV_KEY_DMA_MAPPING ? entry
											  : NULL;
}

uint64_t av_key_dma_base(uint32_t key)
{
	return (uint64_t)(av_key_entry(av_arena, key) - own_table->entries) << 32;
}

static uint32_t take_slot(void)
{
	uint32_t slot = av_load(&own_table->slots_used);

	while (slot <= AV_MAX_KEYS && index_of_slot(own_table, slot) < FIRST_INDEX)
		slot++;
	if (slot <= AV_MAX_KEYS && free_slots.count <= RESTING_SLOTS) {
		av_release(&own_table->slots_used, slot + 1);
		return slot;
	}
	if (!free_slots.count)
		return 0;
	slot = free_slots.oldest;
	free_slots.oldest = free_slots.next[slot];
	free_slots.count--;
	return slot;
}

uint32_t av_key_allocate(void)
{
	uint32_t slot = take_slot();

	if (!slot)
		return 0;
	struct av_key_entry *entry = &own_table->entries[slot];
	uint32_t key = index_of_slot(own_table, slot) << TAG_BITS | random_byte();

	entry->last_key = key == entry->last_key ? key ^ 0x55 : key;
	entry->region_key = entry->bound_qp = entry->range_id = entry->access = 0;
	entry->start = entry->length = entry->address = entry->died = 0;
	entry->allocated = true;
	return entry->last_key;
}

void av_key_free(uint32_t key)
{
	struct av_key_entry *entry = av_key_entry(av_arena, key);
	uint32_t slot = (uint32_t)(entry - own_table->entries);

	entry->allocated = false;
	if (free_slots.count++)
		free_slots.next[free_slots.newest] = slot;
	else
		free_slots.oldest = slot;
	free_slots.newest = slot;
}

uint32_t av_key_as_rkey(uint32_t key)
{
	return own_table->distinct_rkeys ? key | AV_KEY_REMOTE_BIT : key;
}

void av_key_kill(struct av_key_entry *entry)
{
	entry->died = av_now();
	atomic_store(&entry->live_key, 0);
	atomic_fetch_add(&entry->version, 1);
}

/* The causes of the three roles stand in the same order. */
static bool refuse_use(const struct av_key_use *use, enum av_cause_code local_code,
		       struct av_cause *cause, uint64_t first, uint64_t second)
{
	static const enum av_cause_code first_code[] = {
		[AV_KEY_LOCAL] = AV_CAUSE_LKEY_UNKNOWN,
		[AV_KEY_REMOTE] = AV_CAUSE_RKEY_UNKNOWN,
		[AV_KEY_RECEIVE] = AV_CAUSE_RECV_KEY_UNKNOWN,
	};

	*cause = (struct av_cause){first_code[use->role] + (local_code - AV_CAUSE_LKEY_UNKNOWN),
				   {use->key, use->start, use->length, first, second}};
	return false;
}

bool av_key_unmapped(const struct av_key_use *use, struct av_cause *cause)
{
	return refuse_use(use, AV_CAUSE_LKEY_UNMAPPED, cause, 0, 0);
}

/* version is read first, so that a guard made from it fails if the key dies at any later time. */
static void grant_entry(char *arena, struct av_key_entry *entry, uint32_t version,
			struct av_grant *grant)
{
	*grant = (struct av_grant){
		.start = entry->start,
		.length = entry->length,
		.to_address = entry->address - entry->start,
		.range_id = entry->range_id,
		.access = entry->access,
		.guard_offset = (uint32_t)((char *)&entry->version - arena),
		.guard_value = version,
	};
}

static bool within(const struct av_grant *grant, const struct av_key_use *use)
{
	return av_within(use->start, use->length, grant->start, grant->length);
}

/* A mapping that the device may read has REMOTE_READ. */
static bool check_dma(char *arena, const struct av_key_use *use, struct av_grant *grant,
		      struct av_cause *cause)
{
	struct av_key_entry *mapping = av_key_dma_entry(arena, use->start);
	uint32_t needed = use->access ? use->access : IBV_ACCESS_REMOTE_READ;
	uint32_t region_access = grant->access;

	*grant = (struct av_grant){0};
	if (mapping)
		grant_entry(arena, mapping, av_acquire(&mapping->version), grant);
	if (!mapping || !av_acquire(&mapping->live_key) || !within(grant, use) ||
	    needed & ~grant->access) {
		refuse_use(use, AV_CAUSE_LKEY_DMA, cause, grant->start, grant->length);
		cause->value[5] = grant->access;
		return false;
	}
	grant->write_only = !(grant->access & IBV_ACCESS_REMOTE_READ);
	grant->access &= region_access;
	return true;
}

bool av_key_check(char *arena, const struct av_key_use *use, struct av_grant *grant,
		  struct av_cause *cause)
{
	struct av_key_entry *entry = av_key_entry(arena, use->key);
	uint32_t key = use->key & ~AV_KEY_REMOTE_BIT;
	uint32_t version = entry ? av_acquire(&entry->version) : 0;

	if (!entry || !key || av_acquire(&entry->live_key) != key ||
	    entry->kind == AV_KEY_DMA_MAPPING)
		return refuse_use(use, AV_CAUSE_LKEY_UNKNOWN, cause, 0, 0);

	bool window = entry->kind == AV_KEY_WINDOW_1 || entry->kind == AV_KEY_WINDOW_2;

	if (window && use->role != AV_KEY_REMOTE)
		return refuse_use(use, AV_CAUSE_LKEY_UNKNOWN, cause, 0, 0);
	if ((entry->pd ^ use->pd) >> AV_PD_DEVICE_SHIFT)
		return refuse_use(use, AV_CAUSE_LKEY_DEVICE, cause, entry->pd >> AV_PD_DEVICE_SHIFT,
				  use->pd >> AV_PD_DEVICE_SHIFT);
	if (entry->pd != use->pd)
		return refuse_use(use, AV_CAUSE_LKEY_PD, cause, entry->pd, use->pd);
	if (entry->kind == AV_KEY_WINDOW_2 && entry->bound_qp != use->qp_number)
		return av_refuse(cause, WINDOW_QP, use->key, entry->bound_qp, use->qp_number);
	grant_entry(arena, entry, version, grant);
	if (use->access & ~grant->access)
		return refuse_use(use, AV_CAUSE_LKEY_ACCESS, cause, grant->access, use->access);
	if (entry->kind == AV_KEY_DMA_REGION)
		return check_dma(arena, use, grant, cause);
	if (!within(grant, use))
		return refuse_use(use, AV_CAUSE_LKEY_RANGE, cause, grant->start, grant->length);
	return true;
}

bool av_key_check_invalidate(char *arena, enum av_key_role role, uint32_t key, uint32_t qp_number,
			     struct av_cause *cause)
{
	struct av_key_entry *entry = av_key_entry(arena, key);
	uint32_t live_key = entry ? av_acquire(&entry->live_key) : 0;
	bool bound = live_key && live_key == (key & ~AV_KEY_REMOTE_BIT) &&
		     entry->kind == AV_KEY_WINDOW_2;

	if (bound && entry->bound_qp == qp_number)
		return true;
	av_refuse(cause, INVALIDATE_KEY, key, bound ? entry->bound_qp : 0, qp_number);
	if (role == AV_KEY_REMOTE)
		cause->code = AV_CAUSE_REMOTE_INVALIDATE_KEY;
	return false;
}
