/* Every way to make a process, and the heap that the child finds. */
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "probe.h"
#include "rig.h"
#include "sandbox.h"

#define LENGTH (256 * KIB)

/* glibc's own, which the sanitizers leave alone. */
void *__libc_malloc(size_t size);
void __libc_free(void *memory);

static uint8_t *pages;
static _Atomic bool stopping;

static void expect_success(long child)
{
	int status;

	assert_int_equal(waitpid((pid_t)child, &status, 0), child);
	assert_int_equal(status, 0);
}

static int check_and_spoil(void *unused)
{
	bool whole = !unused && pages[0] == 'p' && !memcmp(pages, pages + 1, LENGTH - 1);

	memset(pages, 'c', LENGTH);
	syscall(SYS_exit_group, !whole);
	return 1;
}

static void expect_own_copy(long child)
{
	if (!child)
		check_and_spoil(NULL);
	expect_success(child);
	expect_filled(pages, LENGTH, 'p');
}

SANDBOXED_TEST(child__that_runs_no_handlers_gets_a_copy)
{
	uint8_t *stack = map_pages(LENGTH);

	register_here(pages = memset(map_pages(LENGTH), 'p', LENGTH), LENGTH);
	expect_own_copy(_Fork());
	expect_own_copy(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
	expect_own_copy(clone(check_and_spoil, stack + LENGTH, SIGCHLD, NULL));
	expect_own_copy(clone(check_and_spoil, stack + LENGTH, SIGCHLD | CLONE_VFORK, NULL));
}

static void *churn(void *unused)
{
	void *chunks[64];

	while (!stopping) {
		for (int i = 0; i < 64; i++)
			chunks[i] = __libc_malloc(24 + 16 * (size_t)(i % 2));
		for (int i = 0; i < 64; i++)
			__libc_free(chunks[i]);
	}
	return unused;
}

/* Small regions all over the heap, with free chunks between them. */
static void scatter_regions(void)
{
	void *spacers[400];

	for (int i = 0; i < 400; i++) {
		spacers[i] = __libc_malloc(24 + 16 * (size_t)(i % 2));
		if (i % 20 == 0)
			register_here(__libc_malloc(200), 200);
	}
	for (int i = 0; i < 400; i++)
		__libc_free(spacers[i]);
}

SANDBOXED_TEST(heap__is_whole_in_the_child_while_threads_free)
{
	pthread_t threads[2];

	mallopt(M_ARENA_MAX, 1);
	scatter_regions();
	for (int i = 0; i < 2; i++)
		assert_ok(pthread_create(&threads[i], NULL, churn, NULL));
	for (int round = 0; round < 20; round++) {
		pid_t child = fork();

		if (!child) {
			for (int i = 0; i < 2000; i++)
				memset(__libc_malloc(24 + 16 * (size_t)(i % 2)), 1, 24);
			malloc_trim(0);
			_exit(0);
		}
		expect_success(child);
	}
	stopping = true;
	for (int i = 0; i < 2; i++)
		assert_ok(pthread_join(threads[i], NULL));
}

static _Atomic uint64_t private_count;

static void *count_twice(void *unused)
{
	while (!stopping) {
		private_count++;
		++*(_Atomic uint64_t *)pages;
	}
	return unused;
}

TEST(child__sees_adopted_and_private_pages_of_one_moment)
{
	pthread_t thread;

	register_here((pages = map_pages(LENGTH)) + 100, 100);
	assert_ok(pthread_create(&thread, NULL, count_twice, NULL));
	for (int round = 0; round < 20; round++) {
		pid_t child = fork();

		if (!child)
			_exit(private_count - *(uint64_t *)pages > 1);
		expect_success(child);
	}
	stopping = true;
	assert_ok(pthread_join(thread, NULL));
}

static void *fork_from_here(void *unused)
{
	expect_own_copy(fork());
	return unused;
}

TEST(fork__works_in_a_thread_whose_stack_was_adopted_first)
{
	uint8_t *stack = map_pages(4 * MIB);
	pthread_attr_t attributes;
	pthread_t thread;

	register_here(pages = memset(map_pages(LENGTH), 'p', LENGTH), LENGTH);
	register_here(stack, 4 * MIB);
	pthread_attr_init(&attributes);
	assert_ok(pthread_attr_setstack(&attributes, stack, 4 * MIB));
	assert_ok(pthread_create(&thread, &attributes, fork_from_here, NULL));
	assert_ok(pthread_join(thread, NULL));
}

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
static struct ibv_mr *stack_region;

static void coroutine(void)
{
	fork_from_here(NULL);
	assert_ok(ibv_dereg_mr(stack_region));
}

TEST(coroutine__may_fork_on_and_deregister_its_own_stack)
{
	ucontext_t outer, inner;

	register_here(pages = memset(map_pages(LENGTH), 'p', LENGTH), LENGTH);
	stack_region = register_here(map_pages(LENGTH), LENGTH);
	assert_ok(getcontext(&inner));
	inner.uc_stack = (stack_t){.ss_sp = stack_region->addr, .ss_size = LENGTH};
	inner.uc_link = &outer;
	makecontext(&inner, coroutine, 0);
	assert_ok(swapcontext(&outer, &inner));
	assert_int_equal(adopted_bytes(inner.uc_stack.ss_sp, LENGTH), 0);
}
#endif
