/* Programs that forbid themselves to start processes, as QEMU's `-sandbox on,spawn=deny` does. */
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "roce/hosts.h"

/* Longer than the daemon stays when nothing holds it. */
#define BEYOND_IDLE_MS 1500

static void forbid_spawning(void)
{
	scmp_filter_ctx rules = seccomp_init(SCMP_ACT_ALLOW);
	const int calls[] = {SCMP_SYS(fork), SCMP_SYS(vfork), SCMP_SYS(execve), SCMP_SYS(execveat)};

	for (size_t i = 0; i < sizeof(calls) / sizeof(*calls); i++)
		assert_ok(seccomp_rule_add(rules, SCMP_ACT_KILL_PROCESS, calls[i], 0));
	assert_ok(seccomp_rule_add(rules, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0));
	assert_ok(seccomp_rule_add(rules, SCMP_ACT_KILL_PROCESS, SCMP_SYS(clone), 1,
				   SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, 0)));
	assert_ok(seccomp_load(rules));
	seccomp_release(rules);
}

static void be_sandboxed_target(struct peer *parent)
{
	forbid_spawning();
	connect_on_wire(parent);
	idle_until_joined(parent);
	_exit(EXIT_SUCCESS); /* a sanitizer's check for leaks would start a process */
}

/* spawn gives the child only our environment, as a shell does after `anyverbs env`. */
TEST_PAIR(sandbox__program_without_a_launcher_reaches_the_network)
{
	become_host(peer);
	if (is_first(peer))
		introduce(spawn(be_sandboxed_target), peer);
	else
		expect_working(connect_on_wire(peer), 5000);
}

#ifndef __SANITIZE_THREAD__ /* which forbids threads in a forked child */
static void daemonize_and_open_later(struct peer *parent)
{
	pid_t child = fork();

	if (child)
		_exit(child < 0);
	assert_int_equal(dup2(parent->socket, STDERR_FILENO + 1), STDERR_FILENO + 1);
	parent->socket = STDERR_FILENO + 1;
	closefrom(parent->socket + 1);
	forbid_spawning();
	sleep_ms(BEYOND_IDLE_MS);
	open_device();
	barrier(parent);
	_exit(EXIT_SUCCESS);
}

TEST_PAIR(sandbox__daemon_stays_for_a_forked_child_and_then_exits)
{
	become_host(peer);
	if (!is_first(peer))
		return;
	barrier(spawn(daemonize_and_open_later));
	pid_t daemon = find_daemon();
	char path[64];

	/* Asking the daemon would keep it running. An orphan's zombie has no network namespace. */
	snprintf(path, sizeof(path), "/proc/%d/ns/net", daemon);
	wait_until(access(path, F_OK) != 0);
}
#endif

static void open_after_the_daemon_is_killed(struct peer *parent)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	forbid_spawning();
	barrier(parent);
	barrier(parent);
	assert_errno(!ibv_open_device(devices[0]), EPERM);
	expect_stderr(NULL, "seccomp filter");
	barrier(parent);
	barrier(parent);
	open_device();
	ibv_free_device_list(devices);
	_exit(EXIT_SUCCESS); /* a sanitizer's check for leaks would start a process */
}

TEST_PAIR(sandbox__without_a_daemon_is_an_error_until_the_launcher_starts_one)
{
	become_host(peer);
	if (!is_first(peer))
		return;
	struct peer *child = spawn(open_after_the_daemon_is_killed);

	barrier(child);
	pid_t daemon = find_daemon();

	assert_int_not_equal(daemon, 0);
	kill(daemon, SIGKILL);
	wait_until(!find_daemon());
	barrier(child);
	barrier(child);
	/* The command is never loaded, so only the launcher can have started the daemon. */
	unsetenv("LD_PRELOAD");
	shell("anyverbs run /nonexistent 2>/dev/null; test $? = 127");
	barrier(child);
	join(child);
}
