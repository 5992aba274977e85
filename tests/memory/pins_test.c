/* Pages that the kernel holds: direct I/O in flight, and io_uring's buffers. */
#include <fcntl.h>
#include <liburing.h>
#include <linux/aio_abi.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "probe.h"
#include "rig.h"
#include "sandbox.h"

#define LENGTH (2 * MIB)

static uint8_t *pages;
static int disk;

static void make_file(void)
{
	fill_pattern(pages = map_pages(LENGTH), LENGTH, 1);
	disk = open(scratch_directory(), O_TMPFILE | O_RDWR | O_DIRECT | O_CLOEXEC, 0600);
	if (disk < 0)
		skip_because("the scratch directory has no direct I/O");
	assert_int_equal(pwrite(disk, pages, LENGTH, 0), LENGTH);
}

enum event {
	REGISTER,
	FORK,
	DEREGISTER,
	EVENTS
};

static void cause(enum event event)
{
	static struct ibv_mr *mr;

	if (event == REGISTER)
		mr = register_here(pages, LENGTH);
	else if (event == FORK)
		fork_and_exit();
	else
		assert_ok(ibv_dereg_mr(mr));
}

/* Pages that a refused release has left shared would prove nothing in the next round. */
static void read_during_each_event(void (*begin)(void), void (*end)(void))
{
	for (int round = 0; round < 3 * EVENTS; round++) {
		if (round % EVENTS == REGISTER)
			pages = map_pages(LENGTH);
		memset(pages, 'x', LENGTH);
		begin();
		cause(round % EVENTS);
		end();
		expect_pattern(pages, LENGTH, 1);
	}
}

static pthread_t reader;
static _Atomic bool reading;

static void *read_directly(void *unused)
{
	reading = true;
	assert_int_equal(pread(disk, pages, LENGTH, 0), LENGTH);
	return unused;
}

static void start_reader(void)
{
	reading = false;
	assert_ok(pthread_create(&reader, NULL, read_directly, NULL));
	wait_until(reading);
}

static void join_reader(void)
{
	assert_ok(pthread_join(reader, NULL));
}

SANDBOXED_TEST(direct_read__of_another_thread_is_not_lost)
{
	make_file();
	try_to_move(pages, LENGTH);
	read_during_each_event(start_reader, join_reader);
}

static aio_context_t context;

static void submit_aio(void)
{
	struct iocb read = {.aio_lio_opcode = IOCB_CMD_PREAD,
			    .aio_fildes = (uint32_t)disk,
			    .aio_buf = (uintptr_t)pages,
			    .aio_nbytes = LENGTH};

	assert_ok(!context && syscall(SYS_io_setup, 1, &context));
	assert_int_equal(syscall(SYS_io_submit, context, 1, &(struct iocb *){&read}), 1);
}

static void await_aio(void)
{
	struct io_event event;

	assert_int_equal(syscall(SYS_io_getevents, context, 1, 1, &event, NULL), 1);
	assert_int_equal(event.res, LENGTH);
}

SANDBOXED_TEST(aio_read__in_flight_is_not_lost)
{
	make_file();
	cause(REGISTER);
	memset(pages, 'x', LENGTH);
	submit_aio();
	cause(DEREGISTER);
	await_aio();
	expect_pattern(pages, LENGTH, 1);
	read_during_each_event(submit_aio, await_aio);
}

static struct io_uring ring;

static void make_ring(void)
{
	if (io_uring_queue_init(4, &ring, 0))
		skip_because("io_uring is not available");
}

static int await_result(void)
{
	struct io_uring_cqe *entry;

	assert_ok(io_uring_wait_cqe(&ring, &entry));

	int result = entry->res;

	io_uring_cqe_seen(&ring, entry);
	return result;
}

static void submit_to_ring(void)
{
	io_uring_prep_read(io_uring_get_sqe(&ring), disk, pages, LENGTH, 0);
	assert_int_equal(io_uring_submit(&ring), 1);
}

static void await_ring(void)
{
	assert_int_equal(await_result(), LENGTH);
}

SANDBOXED_TEST(ring_read__in_flight_is_not_lost)
{
	make_file();
	make_ring();
	read_during_each_event(submit_to_ring, await_ring);
}

static void fix_buffer(void *start, size_t length)
{
	assert_ok(io_uring_register_buffers(&ring, &(struct iovec){start, length}, 1));
}

/* Through a socket, which needs no worker thread. */
static void expect_fixed_buffer_to_work(uint8_t *buffer)
{
	uint64_t seed = random_number();
	uint8_t bytes[1000];
	int ends[2];

	assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	fill_pattern(buffer, sizeof(bytes), seed);
	io_uring_prep_write_fixed(io_uring_get_sqe(&ring), ends[0], buffer, sizeof(bytes), 0, 0);
	assert_int_equal(io_uring_submit(&ring), 1);
	assert_int_equal(await_result(), sizeof(bytes));
	assert_int_equal(read(ends[1], bytes, sizeof(bytes)), sizeof(bytes));
	expect_pattern(bytes, sizeof(bytes), seed);

	fill_pattern(bytes, sizeof(bytes), seed + 1);
	assert_int_equal(write(ends[1], bytes, sizeof(bytes)), sizeof(bytes));
	io_uring_prep_read_fixed(io_uring_get_sqe(&ring), ends[0], buffer, sizeof(bytes), 0, 0);
	assert_int_equal(io_uring_submit(&ring), 1);
	assert_int_equal(await_result(), sizeof(bytes));
	expect_pattern(buffer, sizeof(bytes), seed + 1);
}

SANDBOXED_TEST(fixed_buffer__made_after_registration_outlasts_fork_and_deregistration)
{
	pages = map_pages(LENGTH);
	cause(REGISTER);
	make_ring();
	fix_buffer(pages, 16 * KIB);
	for (enum event event = FORK; event < EVENTS; event++) {
		cause(event);
		expect_fixed_buffer_to_work(pages);
	}
}

SANDBOXED_TEST(fixed_buffer__stays_where_it_is_while_other_pages_move)
{
	bool can_tell = can_test_pins();
	struct rig rig = start_rig(NULL);
	size_t length = 64 * KIB;
	uint8_t *fixed = (pages = map_pages(2 * length)) + length;

	make_ring();
	fix_buffer(fixed, 16 * KIB);

	struct ibv_mr *mr = share(rig, pages, 2 * length);

	assert_int_equal(adopted_bytes(fixed, 16 * KIB), 0);
	if (can_hold_threads() || is_alone())
		assert_int_equal(adopted_bytes(pages, length), can_tell ? length : 0);
	expect_fixed_buffer_to_work(fixed);
	expect_reachable(rig, mr);
}

static void read_by_worker(int from)
{
	struct io_uring_sqe *request = io_uring_get_sqe(&ring);

	io_uring_prep_splice(request, from, -1, open("/dev/null", O_WRONLY | O_CLOEXEC), -1, 1, 0);
	assert_int_equal(io_uring_submit(&ring), 1);
}

TEST(worker_of_io_uring__keeps_pages_in_place_only_while_it_works)
{
	int ends[2];

	if (!can_test_pins())
		skip_because("there is no UFFDIO_MOVE");
	make_ring();
	assert_ok(pipe(ends));
	read_by_worker(ends[0]);
	register_here(pages = map_pages(LENGTH), LENGTH);
	assert_int_equal(adopted_bytes(pages, LENGTH), 0);
	assert_int_equal(write(ends[1], "", 1), 1);
	assert_int_equal(await_result(), 1);
	move_beside_threads(map_pages(LENGTH), LENGTH);
}

TEST(region__is_adopted_once_its_pin_has_gone)
{
	struct rig rig = start_rig(NULL);

	make_ring();
	fix_buffer(pages = map_pages(16 * KIB), 16 * KIB);

	struct ibv_mr *mr = share(rig, pages, 16 * KIB);

	assert_int_equal(adopted_bytes(pages, 16 * KIB), 0);
	io_uring_queue_exit(&ring);
	wait_until((expect_reachable(rig, mr), adopted_bytes(pages, 16 * KIB) == 16 * KIB));
}

static void send_words(struct peer *receiver)
{
	for (uint64_t word = 1; hear_number(receiver); word++) {
		usleep((unsigned)random_below(2000));
		tell_number(receiver, word);
	}
}

/* The kernel completes such a receive in the thread that is moving the pages. */
SANDBOXED_TEST(ring_receive__that_ends_during_a_move_is_not_lost)
{
	struct peer *sender = spawn(send_words);

	make_ring();
	for (uint64_t word = 1; word <= 10; word++) {
		pages = memset(map_pages(LENGTH), 1, LENGTH);
		io_uring_prep_recv(io_uring_get_sqe(&ring), sender->socket, pages, 8, 0);
		assert_int_equal(io_uring_submit(&ring), 1);
		tell_number(sender, 1);
		cause(REGISTER);
		assert_int_equal(await_result(), 8);
		assert_int_equal(*(uint64_t *)pages, word);
	}
	tell_number(sender, 0);
}
