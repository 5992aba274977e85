/* What a revoker would find in the slot of a thread that publishes its section early. */
#include <pthread.h>

#include "memory/access/speculative.h"
#include "support/harness.h"

enum {
	TARGET = 7,
	CHANNEL = 0x123,
	RANGE = 5
};

static struct av_arena_header header;
static struct av_peer target = {.id = TARGET, .arena = (char *)&header};
static struct av_hazard slot;
static struct av_speculative_entry speculative;
static struct av_lock lock;

static bool enter(uint32_t epoch, av_range_id range_id)
{
	return av_speculative_enter(&speculative, &slot, &target, epoch, CHANNEL, range_id);
}

static void expect_inside(av_range_id range_id)
{
	assert_int_equal(slot.section >> 32, TARGET);
	assert_int_equal(slot.names, av_hazard_names(CHANNEL, range_id));
}

/* Gives the slot's section, as it is when the lock is taken for the second time. */
static uint64_t lock_again(void)
{
	av_thread_hazard = &slot;
	av_speculative_lock(&speculative, &lock);
	assert_true(enter(0, RANGE));
	assert_false(av_hazard_is_cut(&slot));
	av_hazard_leave(&slot);
	av_unlock(&lock);
	av_speculative_lock(&speculative, &lock);
	return slot.section;
}

TEST(enter__uses_the_section_that_was_foreseen)
{
	uint64_t early = lock_again();

	assert_true(enter(0, RANGE));
	expect_inside(RANGE);
	assert_int_equal(slot.section == early, AV_LOCK_IS_A_FENCE);
}

TEST(enter__publishes_anew_for_another_range)
{
	uint64_t early = lock_again();

	assert_true(enter(0, RANGE + 1));
	expect_inside(RANGE + 1);
	assert_int_not_equal(slot.section, early);
}

TEST(enter__fails_after_a_revocation)
{
	lock_again();
	header.epoch++;
	assert_false(enter(0, RANGE));
	assert_int_equal(slot.section >> 32, 0);
}

TEST(enter__does_not_use_a_section_that_was_cut_off)
{
	slot.cut = lock_again();
	assert_true(enter(++header.epoch, RANGE));
	expect_inside(RANGE);
	assert_false(av_hazard_is_cut(&slot));
	av_hazard_leave(&slot);
}

static void *wait_for_lock(void *unused AV_UNUSED)
{
	av_thread_hazard = &slot;
	av_speculative_lock(&speculative, &lock);
	return NULL;
}

TEST(lock__is_awaited_outside_any_section)
{
	pthread_t waiter;
	uint64_t outside = (uint32_t)lock_again();

	av_speculative_withdraw();
	assert_int_equal(slot.section, outside);
	assert_ok(pthread_create(&waiter, NULL, wait_for_lock, NULL));
	wait_until(slot.section == outside + AV_LOCK_IS_A_FENCE);
	av_unlock(&lock);
	assert_ok(pthread_join(waiter, NULL));
}
