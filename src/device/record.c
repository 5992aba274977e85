/* Queue numbers, and the records and objects behind them. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "device/object.h"
#include "os/clock.h"

#define BLOCK_BYTES (AV_NUMBERS_PER_BLOCK * sizeof(struct av_record))

_Static_assert(sizeof(struct av_record) == 2 * (size_t)AV_CACHE_LINE,
	       "the owner's line, then the requester's");

struct block {
	struct av_record *records;
	uint32_t index, issued, live;
	struct {
		struct av_object *_Atomic object;
		_Atomic unsigned references;
	} slots[AV_NUMBERS_PER_BLOCK];
};

static struct av_directory *directory;
static struct block *_Atomic *blocks;
static struct block *current;
static struct av_lock lookup_lock; /* makes finding an object and counting the reference one step */
static _Atomic uint32_t last_incarnation;
static _Atomic bool life_held;

static void hold_life(struct av_timer *timer AV_UNUSED)
{
	pthread_mutexattr_t attributes;

	pthread_mutexattr_init(&attributes);
	pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
	/* Where robust mutexes are missing, the hang-up alone tells of a death. */
	if (!pthread_mutex_init(&directory->life.mutex, &attributes))
		pthread_mutex_lock(&directory->life.mutex);
	pthread_mutexattr_destroy(&attributes);
	av_release(&life_held, true);
}

int av_records_start(void)
{
	static struct av_timer timer;

	if (av_directory(av_arena))
		return 0;
	/* In a forked child, these still hold the parent's values. */
	for (uint32_t index = 0; blocks && index < AV_NUMBER_BLOCKS; index++)
		free(av_load(&blocks[index]));
	free((void *)blocks);
	current = NULL;
	lookup_lock = (struct av_lock){0};
	av_store(&life_held, false);
	blocks = calloc(AV_NUMBER_BLOCKS, sizeof(*blocks));
	directory = blocks ? av_arena_alloc(sizeof(*directory)) : NULL;
	if (!directory)
		return ENOMEM;

	timer = (struct av_timer){.expired = hold_life};
	av_timer_arm(&timer, av_now());
	uint64_t deadline = av_now() + AV_SECOND;

	for (unsigned round = 0;
	     !av_acquire(&life_held) && !av_on_engine_thread() && av_now() < deadline;)
		av_back_off(&round);
	av_release(&av_arena_header(av_arena)->root[AV_ROOT_RECORDS], av_arena_offset(directory));
	return 0;
}

struct av_record *av_record_find(char *arena, uint32_t number)
{
	struct av_directory *theirs = av_directory(arena);

	if (!theirs || number > AV_NUMBER_MASK)
		return NULL;
	struct av_record *records = av_arena_at(
		arena, av_acquire(&theirs->blocks[number / AV_NUMBERS_PER_BLOCK]), BLOCK_BYTES);

	return records ? &records[number % AV_NUMBERS_PER_BLOCK] : NULL;
}

static int tell_links(uint32_t index, bool ours)
{
	int error = 0;

	for (unsigned i = 0; i < av_link_count && !error; i++)
		if (av_links[i]->block_changed)
			error = av_links[i]->block_changed(index, ours);
	return error;
}

static struct block *claim_block(void)
{
	struct block *block = calloc(1, sizeof(*block));
	struct av_record *records = block ? av_arena_alloc(BLOCK_BYTES) : NULL;
	uint32_t index = records ? av_block_claim() : 0;

	if (index && !tell_links(index, true)) {
		block->records = records;
		block->index = index;
		av_release(&blocks[index], block);
		av_release(&directory->blocks[index], av_arena_offset(records));
		return block;
	}
	if (index)
		av_block_release(index);
	if (records)
		av_arena_free(records, BLOCK_BYTES);
	free(block);
	return NULL;
}

static void release_block(struct block *block)
{
	av_lock(&lookup_lock);
	av_store(&blocks[block->index], NULL);
	av_unlock(&lookup_lock);
	av_store(&directory->blocks[block->index], 0);
	av_revoke(0, 0);
	av_retire(block->records, BLOCK_BYTES);
	tell_links(block->index, false);
	av_block_release(block->index);
	free(block);
}

/* Only when the fabric has no block left is a number reused within its block. */
static uint32_t destroyed_number(void)
{
	for (uint32_t index = 0; index < AV_NUMBER_BLOCKS; index++) {
		struct block *block = av_load(&blocks[index]);

		for (uint32_t i = 0; block && block->live < block->issued && i < block->issued; i++)
			if (av_load(&block->records[i].kind) == AV_RECORD_DESTROYED)
				return index * AV_NUMBERS_PER_BLOCK + i;
	}
	return 0;
}

struct av_record *av_record_allocate(struct av_object *object)
{
	if (!current || current->issued == AV_NUMBERS_PER_BLOCK)
		current = claim_block();
	uint32_t number = current ? current->index * AV_NUMBERS_PER_BLOCK + current->issued++
				  : destroyed_number();

	if (!number)
		return NULL;
	struct block *block = av_load(&blocks[number / AV_NUMBERS_PER_BLOCK]);
	struct av_record *record = &block->records[number % AV_NUMBERS_PER_BLOCK];

	memset(record, 0, sizeof(*record));
	record->number = number;
	av_record_renew(record);
	block->live++;
	av_release(&block->slots[number % AV_NUMBERS_PER_BLOCK].object, object);
	return record;
}

void av_record_renew(struct av_record *record)
{
	av_release(&record->incarnation, atomic_fetch_add(&last_incarnation, 1) + 1);
}

void av_record_withdraw(struct av_record *record)
{
	struct block *block = av_load(&blocks[record->number / AV_NUMBERS_PER_BLOCK]);
	uint32_t i = record->number % AV_NUMBERS_PER_BLOCK;

	av_lock(&lookup_lock);
	av_store(&block->slots[i].object, NULL);
	av_unlock(&lookup_lock);
	for (unsigned round = 0; av_acquire(&block->slots[i].references);)
		av_back_off(&round);
}

void av_record_free(struct av_record *record)
{
	struct block *block = av_load(&blocks[record->number / AV_NUMBERS_PER_BLOCK]);

	av_release(&record->kind, AV_RECORD_DESTROYED);
	if (--block->live || block->issued < AV_NUMBERS_PER_BLOCK)
		return;
	if (block == current)
		current = NULL;
	release_block(block);
}

struct av_object *av_record_peek(uint32_t number)
{
	struct block *block = number <= AV_NUMBER_MASK
				      ? av_acquire(&blocks[number / AV_NUMBERS_PER_BLOCK])
				      : NULL;

	return block ? av_acquire(&block->slots[number % AV_NUMBERS_PER_BLOCK].object) : NULL;
}

static _Atomic unsigned *references(uint32_t number)
{
	return &av_load(&blocks[number / AV_NUMBERS_PER_BLOCK])
			->slots[number % AV_NUMBERS_PER_BLOCK]
			.references;
}

struct av_object *av_record_get(uint32_t number, enum av_object_kind kind)
{
	if (!av_arena || !av_directory(av_arena))
		return NULL;
	av_lock(&lookup_lock);
	struct av_object *object = av_record_peek(number);

	if (object && object->kind == kind)
		atomic_fetch_add_explicit(references(number), 1, memory_order_relaxed);
	else
		object = NULL;
	av_unlock(&lookup_lock);
	return object;
}

void av_record_put(uint32_t number)
{
	atomic_fetch_sub_explicit(references(number), 1, memory_order_release);
}
