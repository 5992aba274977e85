/* Ways to end a process, and to lock its memory, that our thread and our mappings could spoil. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "process/loop.h"

#define MIB ((size_t)1 << 20)

static int news[2];

static void announce(void)
{
	assert_int_equal(write(news[1], "", 1), 1);
}

/* The child uses the device, starts the thread if there is one, and ends main by pthread_exit. */
static pid_t leave_main(void *(*body)(void *main_thread))
{
	static pthread_t main_thread, thread;

	assert_ok(pipe(news));

	pid_t child = fork();

	if (child)
		return child;
	main_thread = pthread_self();
	use_device();
	assert_ok(atexit(announce));
	if (body)
		assert_ok(pthread_create(&thread, NULL, body, &main_thread));
	pthread_exit(NULL);
}

static void expect_announcement(void)
{
	char byte;

	assert_true(is_readable(news[0], TIMEOUT_MS));
	assert_int_equal(read(news[0], &byte, 1), 1);
}

TEST(pthread_exit__ends_the_process_and_runs_its_exit_handlers)
{
	assert_int_equal(await_child(leave_main(NULL)), 0);
	expect_announcement();
}

static void *outlive_main(void *main_thread)
{
	assert_ok(pthread_join(*(pthread_t *)main_thread, NULL));
	use_device();
	announce();
	return NULL;
}

TEST(pthread_exit__leaves_the_device_to_the_other_threads, .each = EACH_MEMORY)
{
	assert_int_equal(await_child(leave_main(outlive_main)), 0);
	expect_announcement();
	expect_announcement();
}

static void *outlive_main_and_sleep(void *main_thread)
{
	outlive_main(main_thread);
	pause();
	return NULL;
}

TEST(pthread_exit__leaves_the_process_open_to_sigterm)
{
	pid_t child = leave_main(outlive_main_and_sleep);

	expect_announcement();
	assert_ok(kill(child, SIGTERM));
	assert_int_equal(await_child(child), SIGTERM);
}

static void lock_all(void)
{
	if (mmap(NULL, 1024 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0) ==
	    MAP_FAILED)
		skip_because("mlockall needs root, or a high RLIMIT_MEMLOCK");
	assert_ok(mlockall(MCL_CURRENT | MCL_FUTURE));
}

static void expect_only_the_program_locked(struct peer *peer, struct endpoint *e, void *untouched)
{
	unsigned char present;

	connect_endpoint(peer, e);
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	assert_ok(mincore(untouched, 1, &present));
	assert_true(present & 1);
	assert_in_range(resident_bytes(), MIB, 64 * MIB);
}

TEST_PAIR(mlockall__after_opening_leaves_our_tables_out)
{
	struct endpoint *e = open_endpoint();
	void *untouched = map_pages(MIB);

	lock_all();
	expect_only_the_program_locked(peer, e, untouched);
}

TEST_PAIR(mlockall__before_opening_leaves_our_tables_out)
{
	lock_all();
	expect_only_the_program_locked(peer, open_endpoint(), map_pages(MIB));
}
