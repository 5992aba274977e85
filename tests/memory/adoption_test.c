/* Which pages move, and that nobody notices. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include "os/raw_call.h"
#include "probe.h"
#include "rig.h"
#include "writer.h"

static struct ibv_pd *open_domain(void)
{
	return open_endpoint()->pd;
}

static size_t adopted_by(struct ibv_pd *pd, void *start, size_t length, unsigned access)
{
	struct ibv_mr *mr = register_memory(pd, start, length, access);
	size_t adopted = adopted_bytes(start, length);

	assert_ok(ibv_dereg_mr(mr));
	wait_until(!adopted_bytes(start, length));
	return adopted;
}

TEST(adoption__takes_partial_pages_too_and_gives_them_back)
{
	struct rig rig = start_rig(NULL);
	size_t page = page_size(), before = pages_file_bytes();
	uint8_t *pages = map_pages(8 * page);

	fill_pattern(pages, 8 * page, 1);

	struct ibv_mr *mr = share(rig, pages + 1, 8 * page - 2);

	assert_int_equal(adopted_bytes(pages, 8 * page), 8 * page);
	expect_pattern(pages, 8 * page, 1);
	assert_int_equal(remote_write(rig, mr).attach_calls, 0);
	expect_reachable(rig, mr);
	fill_pattern(pages, 8 * page, 2);
	assert_ok(ibv_dereg_mr(mr));
	assert_int_equal(adopted_bytes(pages, 8 * page), 0);
	assert_int_equal(pages_file_bytes(), before);
	expect_pattern(pages, 8 * page, 2);
}

TEST(adoption__of_untouched_pages_costs_no_memory)
{
	struct rig rig = start_rig(NULL);
	size_t length = 96 * MIB, before = pages_file_bytes();
	uint8_t *pages = map_pages(length);

	pages[40 * MIB] = 7;

	struct ibv_mr *mr = share(rig, pages, length);

	assert_int_equal(adopted_bytes(pages, length), length);
	assert_in_range(pages_file_bytes() - before, 1, 2 * MIB);
	remote_write(rig, mr, .at = pages + 63 * MIB, .length = 2 * MIB, .seed = 1);
	assert_ok(ibv_dereg_mr(mr));
	assert_int_equal(pages[40 * MIB], 7);
	expect_pattern(pages + 63 * MIB, 2 * MIB, 1);
}

static void register_under_writer(struct ibv_pd *pd, size_t expected)
{
	struct writer writer;

	for (int round = 0; round < 4; round++) {
		uint8_t *untouched = map_pages(MIB);

		start_writer(&writer, untouched, MIB);
		for (int cycle = 0; cycle < 10; cycle++)
			assert_int_equal(adopted_by(pd, untouched, MIB, FULL_ACCESS), expected);
		stop_writer(&writer);
	}
}

TEST(writer__loses_nothing_to_registration_or_release)
{
	register_under_writer(open_domain(), MIB);
}

TEST(writer__loses_nothing_on_an_old_kernel)
{
	imitate_old_kernel();
	register_under_writer(open_domain(), MIB);
}

TEST(writer__without_ptrace_keeps_pages_where_they_are)
{
	refuse_call(SYS_ptrace, EPERM);

	struct ibv_pd *pd = open_domain();

	assert_int_equal(adopted_by(pd, map_pages(MIB), MIB, FULL_ACCESS), is_alone() ? MIB : 0);
	register_under_writer(pd, 0);
}

/* The requester uses a region that is never adopted itself, over pages that come and go. */
TEST(requester__retries_while_pages_move, .each = EACH_MEMORY)
{
	struct rig rig = start_rig(NULL);
	uint8_t *pages = map_pages(MIB);
	struct ibv_mr *edges = register_memory(rig.end->pd, pages + page_size() / 2, MIB / 4,
					       FULL_ACCESS | IBV_ACCESS_ON_DEMAND);

	give_order(rig, ORDER(edges, .until_told = true));
	for (int round = 0; round < 40; round++) {
		struct ibv_mr *whole = share(rig, pages, MIB);

		assert_ok(ibv_dereg_mr(whole));
	}
	expect_pattern(edges->addr, edges->length, call_off(rig).count - 1);
}

static volatile uint64_t *signalled_page, signals_taken;

static void write_from_handler(int number)
{
	(void)number;
	++*signalled_page;
	signals_taken++;
}

TEST(signal_handler__loses_no_write_to_moving_pages)
{
	struct ibv_pd *pd = open_domain();
	struct itimerval often = {{0, 100}, {0, 100}};

	signalled_page = memset(map_pages(MIB), 1, MIB);
	*signalled_page = 0;
	signal(SIGALRM, write_from_handler);
	assert_ok(setitimer(ITIMER_REAL, &often, NULL));
	for (int round = 0; round < 20; round++)
		assert_int_equal(adopted_by(pd, (void *)signalled_page, MIB, FULL_ACCESS), MIB);
	signal(SIGALRM, SIG_IGN);
	assert_int_equal(*signalled_page, signals_taken);
}

static void expect_reachable_in_place(struct rig rig, void *start, size_t length)
{
	struct ibv_mr *mr = share(rig, start, length);

	assert_int_equal(adopted_bytes(start, length), 0);
	expect_reachable(rig, mr);
	assert_ok(ibv_dereg_mr(mr));
}

/* ASan keeps only smaller arrays off the real stack. */
#define STACK_BUFFER (128 * KIB)

static void *lend_stack(void *rig)
{
	uint8_t buffer[STACK_BUFFER];

	expect_reachable_in_place(*(struct rig *)rig, buffer, sizeof(buffer));
	return NULL;
}

static uint8_t *_Atomic lent_stack;

static void *offer_stack(void *unused)
{
	uint8_t buffer[STACK_BUFFER];

	lent_stack = buffer;
	wait_until(!lent_stack);
	return unused;
}

TEST(stack__is_never_adopted, .seconds = 30)
{
	struct rig rig = start_rig(NULL);
	pthread_t thread;

	lend_stack(&rig);
	assert_ok(pthread_create(&thread, NULL, lend_stack, &rig));
	assert_ok(pthread_join(thread, NULL));
	assert_ok(pthread_create(&thread, NULL, offer_stack, NULL));
	wait_until(lent_stack);
	expect_reachable_in_place(rig, lent_stack, STACK_BUFFER);
	lent_stack = NULL;
	assert_ok(pthread_join(thread, NULL));
}

static void *register_neighbour(void *pages)
{
	assert_int_equal(adopted_by(open_domain(), pages, MIB, FULL_ACCESS), MIB);
	return NULL;
}

TEST(stack__does_not_keep_the_pages_above_it_from_adoption)
{
	uint8_t *stack = map_pages(5 * MIB);
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	assert_ok(pthread_attr_setstack(&attributes, stack, 4 * MIB));
	assert_ok(pthread_create(&thread, &attributes, register_neighbour, stack + 4 * MIB));
	assert_ok(pthread_join(thread, NULL));
}

TEST(private_mapping_of_a_file__stays_what_it_is)
{
	int file = memfd_create("the program's", MFD_CLOEXEC);

	assert_ok(ftruncate(file, MIB));
	expect_reachable_in_place(start_rig(NULL),
				  mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0),
				  MIB);
}

TEST(static_data__is_adopted)
{
	static uint64_t initialised[64] = {1};
	struct rig rig = start_rig(NULL);
	struct ibv_mr *mr = share(rig, initialised, sizeof(initialised));

	assert_int_equal(adopted_bytes(initialised, sizeof(initialised)), sizeof(initialised));
	assert_int_equal(initialised[0], 1);
	expect_reachable(rig, mr);
	assert_ok(ibv_dereg_mr(mr));
}

TEST(read_only_on_demand_and_local_regions__are_not_adopted)
{
	struct ibv_pd *pd = open_domain();
	void *pages = map_pages(MIB);

	assert_int_equal(adopted_by(pd, pages, MIB, FULL_ACCESS | IBV_ACCESS_ON_DEMAND), 0);
	assert_int_equal(adopted_by(pd, pages, MIB, 0), 0);
	assert_int_equal(adopted_by(pd, pages, MIB, IBV_ACCESS_REMOTE_READ), MIB);
	assert_ok(mprotect(pages, MIB, PROT_READ));
	assert_int_equal(adopted_by(pd, pages, MIB, IBV_ACCESS_REMOTE_READ), 0);
}

static bool is_locked(void *start, size_t length)
{
	return msync(start, length, MS_INVALIDATE) && errno == EBUSY;
}

TEST(locked_pages__stay_locked)
{
	struct ibv_pd *pd = open_domain();
	size_t length = 4 * page_size();
	void *pages = map_pages(length);

	/* The sanitizers replace mlock with nothing. */
	assert_ok(syscall(SYS_mlock, pages, length));

	struct ibv_mr *mr = register_memory(pd, pages, length, FULL_ACCESS);

	assert_int_equal(adopted_bytes(pages, length), length);
	assert_true(is_locked(pages, length));
	assert_ok(ibv_dereg_mr(mr));
	assert_true(is_locked(pages, length));
}

TEST(overlapping_regions__keep_pages_until_the_last_goes)
{
	struct rig rig = start_rig(NULL);
	size_t page = page_size();
	uint8_t *pages = map_pages(12 * page);
	struct ibv_mr *low = share(rig, pages, 8 * page);
	struct ibv_mr *high = share(rig, pages + 4 * page, 8 * page);
	struct ibv_mr *byte = share(rig, pages + page + 5, 1);

	assert_int_equal(adopted_bytes(pages, 12 * page), 12 * page);
	remote_write(rig, low, .at = pages + 4 * page, .length = 4 * page, .seed = 1);
	expect_pattern(remote_read(rig, high, high->addr, 4 * page), 4 * page, 1);
	assert_ok(ibv_dereg_mr(low));
	assert_int_equal(adopted_bytes(pages, 12 * page), 9 * page);
	expect_reachable(rig, high);
	assert_ok(ibv_dereg_mr(high));
	expect_reachable(rig, byte);
	assert_ok(ibv_dereg_mr(byte));
	assert_int_equal(adopted_bytes(pages, 12 * page), 0);
}

TEST(many_regions__leave_the_program_its_mappings)
{
	enum {
		REGIONS = 33000,
		QUARTER_OF_THE_LIMIT = 65530 / 4
	};
	struct rig rig = start_rig(NULL);
	size_t page = page_size();
	uint8_t *pages = map_pages(2 * page * REGIONS);
	unsigned before = count_mappings();
	static struct ibv_mr *regions[REGIONS];

	for (size_t i = 0; i < REGIONS; i++)
		regions[i] = share(rig, pages + 2 * page * i, page);
	assert_in_range(count_mappings() - before, 1000, QUARTER_OF_THE_LIMIT);
	for (size_t i = 0; i < REGIONS; i += 500)
		expect_reachable(rig, regions[i]);
}

static struct ibv_mr *register_after_short_lived(struct rig rig, void *pages)
{
	for (int round = 0; round < 1000; round++) {
		struct ibv_mr *mr = share(rig, pages, MIB);

		if (!adopted_bytes(pages, MIB))
			return mr;
		assert_ok(ibv_dereg_mr(mr));
	}
	fail_with("every short-lived region was adopted");
}

static bool is_adopted_after_a_write(struct rig rig, const struct ibv_mr *mr)
{
	expect_reachable(rig, mr);
	return adopted_bytes(mr->addr, mr->length) == mr->length;
}

TEST(region__that_follows_short_lived_ones_is_adopted_once_it_carries_traffic,
     .env = "ANYVERBS_MEMORY=auto")
{
	struct rig rig = start_rig(NULL);
	struct ibv_mr *mr = register_after_short_lived(rig, memset(map_pages(MIB), 1, MIB));

	wait_until(is_adopted_after_a_write(rig, mr));
	assert_int_equal(remote_write(rig, mr).attach_calls, 0);
}

/* As in storage initiators, where each receive has a region of its own. */
TEST_PAIR(regions__that_take_small_messages_in_turn_are_adopted, .env = "ANYVERBS_MEMORY=auto")
{
	struct endpoint *e = connect_to(peer);
	struct ibv_mr *regions[2];
	bool adopted = false;

	for (int i = 0; i < 2 && !is_first(peer); i++)
		regions[i] = register_after_short_lived((struct rig){.end = e},
							memset(map_pages(MIB), 1, MIB));
	for (int round = 0; !adopted; round++) {
		assert_in_range(round, 0, 100000);
		if (is_first(peer)) {
			adopted = exchange_number(peer, 0);
			perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
			continue;
		}
		post_receive(e, .local = regions[round % 2]->addr,
			     .lkey = regions[round % 2]->lkey);
		adopted = adopted_bytes(regions[0]->addr, MIB) &&
			  adopted_bytes(regions[1]->addr, MIB);
		exchange_number(peer, adopted);
		expect_completion(e->recv_cq, IBV_WC_SUCCESS);
	}
}

TEST(region__inside_a_huge_page_is_adopted_only_once_it_carries_traffic,
     .env = "ANYVERBS_MEMORY=auto")
{
	struct rig rig = start_rig(NULL);
	uint8_t *pages = map_pages(4 * MIB);

	if (madvise(pages, 4 * MIB, MADV_HUGEPAGE))
		skip_because("there are no transparent huge pages");

	struct ibv_mr *mr = share(rig, pages + MIB, MIB);

	assert_false(is_adopted_after_a_write(rig, mr));
	wait_until(is_adopted_after_a_write(rig, mr));
}

static long own_faults(void)
{
	struct rusage usage;

	assert_ok(getrusage(RUSAGE_THREAD, &usage));
	return usage.ru_minflt;
}

TEST(pool__that_is_large_is_released_after_its_deregistration, .env = "ANYVERBS_MEMORY=auto")
{
	const size_t length = 32 * MIB;
	struct ibv_pd *pd = open_domain();
	uint8_t *kept = memset(map_pages(length), 1, length);
	uint8_t *freed = memset(map_pages(length), 2, length);
	struct ibv_mr *regions[] = {register_memory(pd, kept, length, FULL_ACCESS),
				    register_memory(pd, freed, length, FULL_ACCESS)};

	assert_int_equal(adopted_bytes(kept, length) + adopted_bytes(freed, length), 2 * length);

	long faults = own_faults();

	assert_ok(ibv_dereg_mr(regions[0]));
	assert_ok(ibv_dereg_mr(regions[1]));
	assert_in_range(own_faults() - faults, 0, 1000);
	/* As free does it, unseen. */
	assert_ok(av_raw_call(SYS_munmap, freed, length));
	assert_ptr_equal(av_raw_call(SYS_mmap, freed, length, PROT_READ | PROT_WRITE,
				     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
			 freed);
	memset(freed, 3, length);
	wait_until(!adopted_bytes(kept, length));
	expect_filled(kept, length, 1);
	expect_filled(freed, length, 3);
}

TEST(huge_pages__outlast_adoption_and_release)
{
	size_t length = 8 * MIB;
	uint8_t *pages = map_pages(length + 2 * MIB);

	pages += -(uintptr_t)pages % (2 * MIB);
	if (madvise(pages, length, MADV_HUGEPAGE) ||
	    huge_bytes(memset(pages, 1, length), length) < length)
		skip_because("there are no transparent huge pages");

	struct ibv_mr *mr = register_memory(open_domain(), pages, length, FULL_ACCESS);

	assert_int_equal(adopted_bytes(pages, length), length);
	assert_int_equal(huge_bytes(pages, length), length);
	assert_ok(ibv_dereg_mr(mr));
	assert_true(huge_bytes(pages, length) >= length);
	expect_filled(pages, length, 1);
}
