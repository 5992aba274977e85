/*
 * Usage: resident HABIT, twice, with the two ends of a stream socket as standard input.
 *
 * Each checks every kind of operation against the other, indulges its habit, checks them again,
 * and prints the way by which it reached the other's pages.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "memory/probe.h"
#include "support/endpoint.h"

#define REUSED_DESCRIPTORS 40

static struct peer other = {.socket = STDIN_FILENO};
/* The buffer has three parts of this size: to send from, to be written, and to fetch into. */
static size_t part = 64 << 10;

static void check_copies(struct endpoint *e, uint64_t seed)
{
	uint8_t *written = e->buffer + part, *fetched = written + part;

	fill_pattern(e->buffer, part, seed);
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .remote = e->remote.address + part,
		.length = part);
	barrier(&other);
	expect_pattern(written, part, seed);
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_READ, .local = fetched, .length = part);
	expect_pattern(fetched, part, seed);
}

static void check_one_sided(struct endpoint *e, uint64_t seed)
{
	uint8_t *written = e->buffer + part, *fetched = written + part;
	uint64_t before, after;

	check_copies(e, seed);
	memcpy(&before, written, sizeof(before));
	barrier(&other);
	perform(e, IBV_WC_SUCCESS, IBV_WR_ATOMIC_FETCH_AND_ADD, .local = fetched,
		.remote = e->remote.address + part, .compare_add = 5);
	barrier(&other);
	memcpy(&after, written, sizeof(after));
	assert_int_equal(after, before + 5);
	assert_memory_equal(fetched, &before, sizeof(before));
}

/* Into fresh memory from malloc, which is not aligned, and which valgrind knows to be undefined. */
static void check_send(struct endpoint *e, size_t length, uint64_t seed)
{
	void *received = malloc(length);
	struct ibv_mr *mr = register_memory(e->pd, received, length, IBV_ACCESS_LOCAL_WRITE);

	post_receive(e, .local = received, .length = length, .lkey = mr->lkey);
	assert_ok(ibv_req_notify_cq(e->recv_cq, 0));
	barrier(&other);
	perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .length = length);
	next_notification(e->channel);
	expect_completion(e->recv_cq, IBV_WC_SUCCESS);
	expect_pattern(received, length, seed);
	assert_ok(ibv_dereg_mr(mr));
	free(received);
}

static void check_operations(struct endpoint *e, uint64_t seed)
{
	check_one_sided(e, seed);
	check_send(e, 100, seed);
	check_send(e, 20000, seed);
}

static void fork_and_exec(const struct endpoint *e)
{
	pid_t child = fork();
	int status;

	if (!child) {
		memset(e->buffer, 0, part);
		execlp("ibv_devinfo", "ibv_devinfo", "-d", "anyverbs0", NULL);
		_exit(1);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	expect_pattern(e->buffer, part, 1);
}

/* And then opens files of its own, which get the same numbers. */
static void close_everything(void)
{
	closefrom(STDERR_FILENO + 1);
	for (int i = 0; i < REUSED_DESCRIPTORS; i++)
		assert_true(open(".", O_TMPFILE | O_RDWR, 0600) >= 0);
}

static void expect_files_untouched(void)
{
	unsigned empty_files = 0;
	struct stat status;

	for (int fd = STDERR_FILENO + 1; fd < 2 * REUSED_DESCRIPTORS; fd++)
		empty_files += !fstat(fd, &status) && S_ISREG(status.st_mode) && !status.st_size &&
			       !status.st_nlink && (status.st_mode & 0777) == 0600;
	assert_int_equal(empty_files, REUSED_DESCRIPTORS);
}

static void *sleep_for_ever(void *unused)
{
	pause();
	return unused;
}

static void before_connecting(const char *habit)
{
	pthread_t thread;

	if (strcmp(habit, "large") == 0) {
		part = 32 << 20;
	} else if (strcmp(habit, "threaded") == 0) {
		assert_ok(pthread_create(&thread, NULL, sleep_for_ever, NULL));
		pthread_detach(thread);
	} else if (strcmp(habit, "close-early") == 0) {
		ibv_free_device_list(ibv_get_device_list(NULL));
		close_everything();
	} else if (strcmp(habit, "close-between") == 0) {
		close_endpoint(open_endpoint());
		close_everything();
	}
}

static const char *way_to_other(struct endpoint *e)
{
	uint64_t calls = attach_calls();
	bool adopted = exchange_number(&other, adopted_bytes(e->buffer, part) == part);

	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_READ, .local = e->buffer + 2 * part, .length = part);
	barrier(&other);
	return attach_calls() != calls ? "attach" : adopted ? "mapped" : "copy";
}

int main(int argc, char **argv)
{
	const char *habit = argc > 1 ? argv[1] : "";

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	before_connecting(habit);

	struct endpoint *e = connect_to(&other, .size = 3 * part, .with_channel = true);

	check_operations(e, 1);
	if (strcmp(habit, "fork") == 0)
		fork_and_exec(e);
	barrier(&other);
	check_operations(e, 2);
	const char *way = way_to_other(e);

	printf("way: %s\n", way);
	if (strcmp(habit, "close-late") == 0) {
		close_everything();
		barrier(&other);
		(strcmp(way, "mapped") == 0 ? check_one_sided : check_copies)(e, 3);
		barrier(&other);
		assert_ok(ibv_dereg_mr(e->mr));
		expect_pattern(e->buffer, part, 3);
	} else {
		close_endpoint(e);
	}
	if (strncmp(habit, "close", strlen("close")) == 0)
		expect_files_untouched();
	return 0;
}
