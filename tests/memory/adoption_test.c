/* Which pages move, and that nobody notices. */
#include <fcntl.h>
#include <linux/io_uring.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <unistd.h>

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
	assert_int_equal(adopted_bytes(start, length), 0);
	return adopted;
}

TEST(adoption__takes_whole_pages_and_gives_them_back, .env = "ANYVERBS_MEMORY=auto")
{
	struct rig rig = start_rig(NULL);
	size_t page = page_size(), before = pages_file_bytes();
	uint8_t *pages = map_pages(8 * page);

	fill_pattern(pages, 8 * page, 1);

	struct ibv_mr *mr = share(rig, pages + 1, 8 * page - 2);

	assert_int_equal(adopted_bytes(pages, 8 * page), 6 * page);
	expect_pattern(pages, 8 * page, 1);
	assert_int_equal(remote_write(rig, mr, .at = pages + page, .length = page).attach_calls, 0);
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

TEST(writer__without_userfaultfd_keeps_pages_where_they_are)
{
	refuse_call(SYS_userfaultfd, EPERM);

	struct ibv_pd *pd = open_domain();

	assert_int_equal(adopted_by(pd, map_pages(MIB), MIB, FULL_ACCESS), is_alone() ? MIB : 0);
	register_under_writer(pd, 0);
}

static struct {
	uint8_t *pages;
	void (*action)(void);
	_Atomic bool go, done;
	bool done_in_time;
	long result;
} intruder;

static void *intrude(void *unused)
{
	wait_until(intruder.go);
	intruder.action();
	intruder.done = true;
	return unused;
}

static void let_intruder_try(void)
{
	intruder.go = true;
	for (int waited = 0; waited < 50 && !intruder.done; waited++)
		sleep_ms(1);
	intruder.done_in_time = intruder.done;
}

/* Only the first page is in use, so by then the others have been found empty and left out. */
static void act_during_the_move(void (*action)(void))
{
	struct ibv_pd *pd = open_domain();
	pthread_t thread;

	intruder.pages = map_pages(MIB);
	intruder.pages[0] = 1;
	intruder.action = action;
	assert_ok(pthread_create(&thread, NULL, intrude, NULL));
	before_call(SYS_mmap, let_intruder_try);
	register_memory(pd, intruder.pages, MIB, FULL_ACCESS);
	assert_true(intruder.go);
	assert_ok(pthread_join(thread, NULL));
	assert_int_equal(adopted_bytes(intruder.pages, MIB), MIB);
}

static void store_to_untouched_page(void)
{
	intruder.pages[MIB / 2] = 2;
}

TEST(writer__to_an_untouched_page_waits_for_the_move)
{
	act_during_the_move(store_to_untouched_page);
	assert_false(intruder.done_in_time);
	assert_int_equal(intruder.pages[MIB / 2], 2);
}

static void read_into_page(void)
{
	int zeros = open("/dev/zero", O_RDONLY | O_CLOEXEC);

	intruder.result = read(zeros, intruder.pages, 1) == 1 ? 0 : errno;
}

TEST(system_call__during_the_move_fails_or_waits_but_is_not_lost)
{
	act_during_the_move(read_into_page);
	assert_true(intruder.result == 0 || intruder.result == EFAULT);
	assert_int_equal(intruder.pages[0], intruder.result ? 1 : 0);
}

/* The requester uses a region that is never adopted itself, over pages that come and go. */
TEST(requester__retries_while_pages_move, .each = EACH_MEMORY)
{
	struct rig rig = start_rig(NULL);
	uint8_t *pages = map_pages(MIB);
	struct ibv_mr *edges = share(rig, pages + page_size() / 2, page_size());

	give_order(rig, ORDER(edges, .until_told = true));
	for (int round = 0; round < 40; round++) {
		struct ibv_mr *whole = share(rig, pages, MIB);

		assert_ok(ibv_dereg_mr(whole));
		assert_ok(madvise(pages, MIB, MADV_WIPEONFORK));
		assert_ok(madvise(pages, MIB, MADV_KEEPONFORK));
	}
	expect_pattern(edges->addr, edges->length, call_off(rig).count - 1);
}

static volatile uint8_t *signalled_page;

static void write_from_handler(int number)
{
	(void)number;
	signalled_page[0]++;
}

static void raise_signal(void)
{
	raise(SIGUSR1);
}

TEST(signal_handler__that_writes_to_moving_pages_runs_afterwards, .seconds = 30)
{
	struct ibv_pd *pd = open_domain();
	uint8_t *pages = map_pages(MIB);

	signalled_page = pages;
	pages[0] = 1;
	signal(SIGUSR1, write_from_handler);
	before_call(SYS_pwrite64, raise_signal);
	assert_int_equal(adopted_by(pd, pages, MIB, FULL_ACCESS), MIB);
	assert_int_equal(pages[0], 2);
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

TEST(shared_and_file_pages__stay_what_they_are)
{
	struct rig rig = start_rig(NULL);
	int file = memfd_create("the program's", MFD_CLOEXEC);
	int rw = PROT_READ | PROT_WRITE;

	assert_ok(ftruncate(file, MIB));

	void *shared = mmap(NULL, MIB, rw, MAP_SHARED, file, 0);
	void *twin = mmap(NULL, MIB, rw, MAP_SHARED, file, 0);

	expect_reachable_in_place(rig, shared, MIB);
	assert_memory_equal(shared, twin, MIB);
	expect_reachable_in_place(rig, mmap(NULL, MIB, rw, MAP_PRIVATE, file, 0), MIB);
	expect_reachable_in_place(rig, mmap(NULL, MIB, rw, MAP_SHARED | MAP_ANONYMOUS, -1, 0), MIB);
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

TEST(pages_pinned_by_io_uring__are_not_adopted)
{
	struct rig rig = start_rig(NULL);
	struct iovec buffer = {map_pages(4 * page_size()), 4 * page_size()};
	long ring = syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){0});

	if (ring < 0)
		skip_because("io_uring is not available");
	assert_ok(syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, &buffer, 1));
	expect_reachable_in_place(rig, buffer.iov_base, buffer.iov_len);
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

TEST(registration_for_each_transfer__backs_off, .env = "ANYVERBS_MEMORY=auto")
{
	struct ibv_pd *pd = open_domain();
	uint8_t *pages = memset(map_pages(MIB), 1, MIB);
	unsigned adoptions = 0;

	for (int round = 0; round < 200; round++)
		adoptions += adopted_by(pd, pages, MIB, FULL_ACCESS) != 0;
	assert_in_range(adoptions, 1, 50);
	assert_int_equal(adopted_by(pd, pages, 64 * KIB, FULL_ACCESS), 64 * KIB);
}
