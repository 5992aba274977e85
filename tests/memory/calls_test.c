/* Other threads' system calls and futexes, on pages that move or are forked meanwhile. */
#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/lib-names.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "probe.h"
#include "rig.h"
#include "sandbox.h"

#define LENGTH (256 * KIB)

struct caller {
	pthread_t thread;
	_Atomic pid_t id;
	_Atomic bool done;
	long (*call)(void);
	long result;
	int error;
	uint64_t took_ms;
};

static uint8_t *pages;
static int ends[2];
static _Atomic bool stopping;

static void *make_call(void *argument)
{
	struct caller *caller = argument;
	uint64_t began = now_ms();

	caller->id = gettid();
	caller->result = caller->call();
	caller->error = errno;
	caller->took_ms = now_ms() - began;
	caller->done = true;
	return NULL;
}

static void start(struct caller *caller, long (*call)(void))
{
	*caller = (struct caller){.call = call};
	assert_ok(pthread_create(&caller->thread, NULL, make_call, caller));
}

static long finish(struct caller *caller)
{
	wait_until(caller->done);
	assert_ok(pthread_join(caller->thread, NULL));
	return caller->result;
}

/* Adoption, a fork and release, each with the caller asleep. */
static void disturb(struct caller *caller)
{
	await_sleep(&caller->id);
	move_beside_threads(pages, LENGTH);

	struct ibv_mr *mr = register_here(pages, LENGTH);

	await_sleep(&caller->id);
	fork_and_exit();
	await_sleep(&caller->id);
	assert_ok(ibv_dereg_mr(mr));
}

static long read_again_and_again(void)
{
	for (uint64_t *word = (uint64_t *)pages, value = 1; !stopping; value++)
		if (write(ends[1], &value, 8) != 8 || read(ends[0], word, 8) != 8 || *word != value)
			return -1;
	return 0;
}

SANDBOXED_TEST(read__into_a_heap_neighbour_neither_fails_nor_is_lost)
{
	struct caller caller;

	pages = map_pages(LENGTH);
	assert_ok(pipe(ends));
	start(&caller, read_again_and_again);
	for (int round = 0; round < 10; round++)
		move_beside_threads(pages + 100, LENGTH - 100);
	stopping = true;
	assert_ok(finish(&caller));
}

static struct locks {
	sem_t private, shared;
	pthread_mutex_t plain, robust, inheriting;
} * locks;

#define WAITER(name, call)     \
	static long name(void) \
	{                      \
		return call;   \
	}

static int pass_through(pthread_mutex_t *mutex)
{
	return pthread_mutex_lock(mutex) || pthread_mutex_unlock(mutex);
}

WAITER(await_private, sem_wait(&locks->private))
WAITER(await_shared, sem_wait(&locks->shared))
WAITER(await_plain, pass_through(&locks->plain))
WAITER(await_robust, pass_through(&locks->robust))
WAITER(await_inheriting, pass_through(&locks->inheriting))

static void make_locks(void)
{
	pthread_mutexattr_t kind;

	locks = (void *)(pages = map_pages(LENGTH));
	sem_init(&locks->private, 0, 0);
	sem_init(&locks->shared, 1, 0);
	pthread_mutexattr_init(&kind);
	pthread_mutex_init(&locks->plain, &kind);
	pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&locks->robust, &kind);
	pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT);
	pthread_mutex_init(&locks->inheriting, &kind);
}

static void wake_after(void (*event)(void))
{
	long (*const waits[])(void) = {await_private, await_shared, await_plain, await_robust,
				       await_inheriting};
	struct caller callers[5];

	for (pthread_mutex_t *mutex = &locks->plain; mutex <= &locks->inheriting; mutex++)
		assert_ok(pthread_mutex_lock(mutex));
	for (int i = 0; i < 5; i++) {
		start(&callers[i], waits[i]);
		await_sleep(&callers[i].id);
	}
	event();
	assert_ok(sem_post(&locks->private) || sem_post(&locks->shared));
	for (pthread_mutex_t *mutex = &locks->plain; mutex <= &locks->inheriting; mutex++)
		assert_ok(pthread_mutex_unlock(mutex));
	for (int i = 0; i < 5; i++)
		assert_ok(finish(&callers[i]));
}

static struct ibv_mr *region;

static void toggle_region(void)
{
	assert_ok(region && ibv_dereg_mr(region));
	region = region ? NULL : register_here(pages, LENGTH);
}

SANDBOXED_TEST(futex__waiters_wake_after_registration_fork_and_deregistration)
{
	make_locks();
	toggle_region();
	wake_after(fork_and_exit);
	wake_after(toggle_region);
	wake_after(toggle_region);
}

static long write_all(void)
{
	return write(ends[1], pages, LENGTH);
}

static long write_in_parts(void)
{
	struct iovec parts[] = {{pages, 1000},
				{pages + 1000, LENGTH - 2000},
				{NULL, 0},
				{pages + LENGTH - 1000, 1000}};

	return writev(ends[1], parts, 4);
}

static long send_message(void)
{
	return sendmsg(ends[1],
		       &(struct msghdr){.msg_iov = &(struct iovec){pages, LENGTH}, .msg_iovlen = 1},
		       0);
}

static void connect_ends(void)
{
	assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	assert_ok(setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &(int){8192}, sizeof(int)));
}

static void expect_whole_write(long (*call)(void))
{
	uint8_t *received = map_pages(LENGTH);
	struct caller caller;

	fill_pattern(pages = map_pages(LENGTH), LENGTH, 1);
	start(&caller, call);
	for (size_t at = 0; at < LENGTH;) {
		if (at < LENGTH / 4)
			disturb(&caller);
		assert_false(caller.done && caller.result != LENGTH);
		at += (size_t)read(ends[0], received + at, LENGTH / 8);
	}
	assert_int_equal(finish(&caller), LENGTH);
	expect_pattern(received, LENGTH, 1);
}

TEST(write__that_blocks_is_not_cut_short)
{
	assert_ok(pipe(ends));
	expect_whole_write(write_all);
	expect_whole_write(write_in_parts);
	connect_ends();
	expect_whole_write(send_message);
}

static long receive_all(void)
{
	return recv(ends[0], pages, 3000, MSG_WAITALL);
}

TEST(recv__with_waitall_is_not_cut_short)
{
	uint8_t sent[3000];
	struct caller caller;

	pages = map_pages(LENGTH);
	fill_pattern(sent, sizeof(sent), 1);
	connect_ends();
	start(&caller, receive_all);
	for (size_t at = 0; at < sizeof(sent); at += 1000) {
		disturb(&caller);
		assert_int_equal(write(ends[1], sent + at, 1000), 1000);
	}
	assert_int_equal(finish(&caller), sizeof(sent));
	expect_pattern(pages, sizeof(sent), 1);
}

static long read_from_kernel(void)
{
	int zeros = open("/dev/zero", O_RDONLY | O_CLOEXEC);

	while (!stopping)
		if (getrandom(pages, LENGTH, 0) != LENGTH || read(zeros, pages, LENGTH) != LENGTH)
			return -1;
	return 0;
}

TEST(getrandom_and_dev_zero__are_not_cut_short)
{
	struct caller caller;

	pages = map_pages(LENGTH);
	start(&caller, read_from_kernel);
	for (int round = 0; round < 20; round++)
		move_beside_threads(pages, LENGTH);
	stopping = true;
	assert_ok(finish(&caller));
}

enum {
	WAIT_MS = 100
};

static long poll_for_nothing(void)
{
	return epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, WAIT_MS);
}

static long await_no_signal(void)
{
	sigset_t none;

	sigemptyset(&none);
	return sigtimedwait(&none, NULL, &(struct timespec){0, WAIT_MS * 1000000L}) == -1 &&
			       errno == EAGAIN
		       ? 0
		       : -1;
}

static long receive_nothing(void)
{
	struct timeval timeout = {0, WAIT_MS * 1000L};

	assert_ok(setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)));
	return recv(ends[0], pages, 1, 0) == -1 && errno == EAGAIN ? 0 : -1;
}

static long nap(void)
{
	return usleep(WAIT_MS * 1000);
}

/* A timeout that began again with each fork would never end. */
TEST(timeouts__end_neither_early_nor_never, .seconds = 30)
{
	long (*const waits[])(void) = {poll_for_nothing, await_no_signal, receive_nothing, nap};
	struct caller callers[4];

	connect_ends();
	register_here(pages = map_pages(LENGTH), LENGTH);
	for (int i = 0; i < 4; i++)
		start(&callers[i], waits[i]);
	for (int i = 0; i < 4; i++) {
		while (!callers[i].done)
			fork_and_exit();
		assert_ok(finish(&callers[i]));
		assert_true(callers[i].took_ms >= WAIT_MS - 10); /* a socket counts in ticks */
	}
}

static long poll_for_long(void)
{
	return epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 1000000);
}

static void ignore(int number)
{
	(void)number;
}

TEST(signal__still_ends_a_call_that_was_held)
{
	struct caller caller;

	pages = map_pages(LENGTH);
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore}, NULL);
	start(&caller, poll_for_long);
	disturb(&caller);
	await_sleep(&caller.id);
	assert_ok(pthread_kill(caller.thread, SIGUSR1));
	assert_int_equal(finish(&caller), -1);
	assert_int_equal(caller.error, EINTR);
}

/* ASan leaves the frames of a cancelled thread poisoned. */
#ifndef __SANITIZE_ADDRESS__
TEST(cancellation__still_ends_a_call_that_was_held)
{
	struct caller caller;
	void *outcome = NULL;

	pages = map_pages(LENGTH);
	start(&caller, poll_for_long);
	disturb(&caller);
	assert_ok(pthread_cancel(caller.thread) || pthread_join(caller.thread, &outcome));
	assert_ptr_equal(outcome, PTHREAD_CANCELED);
}
#endif

static void *count_once(void *unused)
{
	++*(volatile uint64_t *)pages;
	return unused;
}

static long start_threads(void)
{
	long count = 0;

	for (pthread_t thread; !stopping; count++)
		assert_ok(pthread_create(&thread, NULL, count_once, NULL) ||
			  pthread_join(thread, NULL));
	return count;
}

TEST(threads__that_come_and_go_lose_no_write)
{
	struct caller caller;

	pages = map_pages(LENGTH);
	start(&caller, start_threads);
	for (int round = 0; round < 50; round++)
		move_beside_threads(pages, LENGTH);
	stopping = true;

	long count = finish(&caller);

	assert_int_equal(*(uint64_t *)pages, count);
}

static void copy_from_outside(struct peer *target)
{
	uint64_t address = hear_number(target), seen;
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	struct iovec theirs = {(void *)address, sizeof(seen)};

	register_here(map_pages(LENGTH), LENGTH);
	barrier(target);
	for (uint64_t value = 1; !has_spoken(target); value++) {
		assert_int_equal(process_vm_writev(target->pid, &(struct iovec){&value, 8}, 1,
						   &theirs, 1, 0),
				 8);
		assert_int_equal(
			process_vm_readv(target->pid, &(struct iovec){&seen, 8}, 1, &theirs, 1, 0),
			8);
		assert_int_equal(seen, value);
	}
}

TEST(process_vm_writev__of_another_process_of_the_job_is_not_lost)
{
	struct peer *outsider = spawn(copy_from_outside);

	prctl(PR_SET_PTRACER, outsider->pid);
	pages = memset(map_pages(4 * MIB), 1, 4 * MIB);
	tell_number(outsider, (uintptr_t)pages);
	barrier(outsider);
	for (int round = 0; round < 20; round++)
		move_beside_threads(pages, 4 * MIB);
	tell_number(outsider, 0);
	join(outsider);
}

/* The device cannot know what such a filter does. */
TEST(filter__installed_behind_libcs_back_is_not_provoked)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	int (*libc_prctl)(int, ...) = dlsym(dlopen(LIBC_SO, RTLD_LAZY), "prctl");
	static struct caller caller;

	setenv("LSAN_OPTIONS", "detect_leaks=0", 1);
	refuse_call(SYS_ptrace, EPERM); /* for LeakSanitizer; the trap below outranks it */
	assert_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	assert_ok(libc_prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}));
	start(&caller, poll_for_long);
	pthread_detach(caller.thread);
	register_here(pages = map_pages(LENGTH), LENGTH);
	assert_int_equal(adopted_bytes(pages, LENGTH), 0);
	/* The launcher finds out in a child. NOLINTNEXTLINE(cert-env33-c) */
	assert_ok(system("anyverbs doctor >report && grep -q '^limited  with threads' report &&"
			 "grep -q '^ok  *attach\\|yama' report"));
}
