/* Starting, signalling and joining the processes of a case. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/launch.h"

#define MAX_CHILDREN 8192
#define MAX_VARIABLES 1024
#define MARKER "--launched"

static struct peer children[MAX_CHILDREN];
static _Atomic unsigned child_count;

/* Addresses differ between images, but the distance between two functions does not. */
static intptr_t distance_to(peer_body *body)
{
	return (intptr_t)body - (intptr_t)launch;
}

static peer_body *body_at(intptr_t distance)
{
	return (peer_body *)((intptr_t)launch + distance); /* NOLINT(performance-no-int-to-ptr) */
}

static bool is_set(char **variables, size_t count, const char *assignment)
{
	for (size_t i = 0; i < count; i++)
		if (strncmp(variables[i], assignment, strcspn(assignment, "=") + 1) == 0)
			return true;
	return false;
}

static void merge_environment(char *variables[MAX_VARIABLES], char *additions)
{
	size_t count = 0;
	char *rest;

	for (char *word = strtok_r(additions, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
		variables[count++] = word;
	size_t added = count;
	for (char **old = environ; *old && count < MAX_VARIABLES - 1; old++)
		if (!is_set(variables, added, *old))
			variables[count++] = *old;
	variables[count] = NULL;
}

struct peer *launch(peer_body *body, unsigned flags, const char *env)
{
	char request[96], additions[1024], program[PATH_MAX] = "", *variables[MAX_VARIABLES];
	int ends[2];

	if (child_count == MAX_CHILDREN)
		fail_with("more than %d children", MAX_CHILDREN);
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) ||
	    readlink("/proc/self/exe", program, sizeof(program) - 1) < 0)
		fail_with("cannot prepare a child: %m");
	snprintf(request, sizeof(request), "%td %u %d", distance_to(body), flags, ends[1]);
	snprintf(additions, sizeof(additions), "%s", env ? env : "");
	merge_environment(variables, additions);

	struct peer *child = &children[child_count];
	/* The kernel cannot start a program for another architecture by itself. */
	char *emulated[] = {getenv("TEST_EMULATOR"), program, MARKER, request, NULL};
	char **arguments = emulated[0] ? emulated : emulated + 1;
	posix_spawn_file_actions_t actions;

	*child = (struct peer){.socket = ends[0], .is_child = true};
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, ends[1], ends[1]); /* clears close-on-exec */
	errno = posix_spawnp(&child->pid, arguments[0], &actions, NULL, arguments, variables);
	if (errno)
		fail_with("cannot start %s: %m", program);
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	child_count++;
	return child;
}

struct peer *spawn(peer_body *body)
{
	return launch(body, 0, NULL);
}

struct peer *spawn_with(peer_body *body, const char *env)
{
	return launch(body, 0, env);
}

/* Looks without reaping; si_pid is 0 if nothing has happened. */
static siginfo_t peek(const struct peer *child, int events)
{
	siginfo_t info = {0};

	waitid(P_PID, child->pid, &info, events | WNOHANG | WNOWAIT);
	return info;
}

static void check_child(const struct peer *child)
{
	siginfo_t info = peek(child, WEXITED);

	if (info.si_pid && info.si_code != CLD_EXITED)
		fail_with("child %d died of signal %d", child->pid, info.si_status);
	if (info.si_pid && info.si_status == SKIPPED_STATUS)
		_exit(SKIPPED_STATUS);
	if (info.si_pid && info.si_status)
		fail_with("child %d exited with status %d", child->pid, info.si_status);
}

void check_children(void)
{
	for (unsigned i = 0; i < child_count; i++)
		if (!children[i].ended)
			check_child(&children[i]);
}

static void reap(struct peer *child)
{
	child->ended = true;
	waitpid(child->pid, NULL, 0);
	close(child->socket);
}

void join(struct peer *child)
{
	shutdown(child->socket, SHUT_WR);
	wait_until(peek(child, WEXITED).si_pid);
	check_child(child);
	reap(child);
}

void kill_peer(struct peer *child)
{
	check_child(child);
	kill(child->pid, SIGKILL);
	reap(child);
}

void stop_peer(struct peer *child)
{
	kill(child->pid, SIGSTOP);
	wait_until(peek(child, WSTOPPED).si_pid);
}

void continue_peer(struct peer *child)
{
	kill(child->pid, SIGCONT);
}

void idle_until_joined(struct peer *parent)
{
	char byte;

	while (read(parent->socket, &byte, 1) > 0)
		;
}

static void redirect_stderr(void)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/stderr.%d", scratch_directory(), getpid());
	int log = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	if (log < 0 || dup2(log, STDERR_FILENO) < 0)
		fail_with("cannot write %s: %m", path);
	close(log);
}

void run_if_launched(int argc, char **argv)
{
	if (argc != 3 || strcmp(argv[1], MARKER) != 0)
		return;

	char *cursor = argv[2];
	peer_body *body = body_at(strtoll(cursor, &cursor, 10));
	unsigned flags = strtoul(cursor, &cursor, 10);
	struct peer parent = {.pid = getppid(), .socket = (int)strtol(cursor, NULL, 10)};
	struct peer *peer = &parent;

	if (flags & LAUNCH_CASE)
		setpgid(0, 0);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	fcntl(parent.socket, F_SETFD, FD_CLOEXEC);
	redirect_stderr();
	setenv("CMOCKA_TEST_ABORT", "1", 1);

	if (flags & LAUNCH_WITH_SECOND)
		peer = launch(body, LAUNCH_AS_SECOND, NULL);
	if (prepare_pair && flags & (LAUNCH_WITH_SECOND | LAUNCH_AS_SECOND))
		prepare_pair(peer);
	body(peer);
	if ((flags & (LAUNCH_WITH_SECOND | LAUNCH_AS_SECOND)) && !peer->ended)
		barrier(peer);
	for (unsigned i = 0; i < child_count; i++)
		if (!children[i].ended)
			join(&children[i]);
	exit(0);
}
