/* Starts the port daemon so that the program never learns of it: no SIGCHLD, and nothing for
 * wait(). */
#include "link/roce/udp/launch.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "link/roce/udp/daemon_protocol.h"
#include "os/descriptor.h"

#define STACK_BYTES (64 << 10)
/* These run in other processes, on our memory and on stacks that a sanitizer does not know. */
#define IN_CHILD __attribute__((no_sanitize("address", "thread")))

/* glibc's clone under its other name, since ThreadSanitizer takes every clone for a fork. */
int __clone(int (*body)(void *), void *stack, int flags, void *argument, ...);

struct launch {
	_Alignas(16) char stacks[2][STACK_BYTES];
	char path[PATH_MAX + sizeof(AV_DAEMON_PROGRAM)];
	int listener;
	bool failed;
};

static IN_CHILD int become_daemon(void *argument)
{
	struct launch *launch = argument;
	char *argv[] = {AV_DAEMON_PROGRAM, NULL}, *environment[] = {NULL};

	syscall(SYS_setsid);
	syscall(SYS_dup3, launch->listener, STDIN_FILENO, 0);
	syscall(SYS_execve, launch->path, argv, environment);
	launch->failed = true;
	return EXIT_FAILURE;
}

/* A child that never calls exec can exit without a signal. Its own child passes to init. */
static IN_CHILD int go_between(void *argument)
{
	struct launch *launch = argument;

	return __clone(become_daemon, launch->stacks[0] + STACK_BYTES,
		       CLONE_VM | CLONE_VFORK | SIGCHLD, launch) < 0 ||
	       launch->failed;
}

static bool find_program(struct launch *launch)
{
	static const char anchor;
	Dl_info library;

	if (!dladdr(&anchor, &library) || !realpath(library.dli_fname, launch->path))
		return false;
	memcpy(strrchr(launch->path, '/') + 1, AV_DAEMON_PROGRAM, sizeof(AV_DAEMON_PROGRAM));
	return !access(launch->path, X_OK);
}

static bool start_daemon(int listener)
{
	struct launch *launch = calloc(1, sizeof(*launch));
	int status = 0, child = -1;
	sigset_t all, saved;

	if (launch && find_program(launch)) {
		launch->listener = listener;
		sigfillset(&all);
		pthread_sigmask(SIG_SETMASK, &all, &saved);
		child = __clone(go_between, launch->stacks[1] + STACK_BYTES, CLONE_VM | CLONE_VFORK,
				launch);
		if (child > 0)
			syscall(SYS_wait4, child, &status, __WALL, NULL);
		pthread_sigmask(SIG_SETMASK, &saved, NULL);
	}
	free(launch);
	return child > 0 && !status;
}

static int local_socket(void)
{
	return av_descriptor_claim(
		socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), AV_FD_SOCKET);
}

/* We connect before the port daemon runs, so that it has a client from its first moment. */
static int found_daemon(int fd, const struct sockaddr *name, socklen_t length)
{
	int listener = local_socket(), error = 0;

	if (listener < 0 || bind(listener, name, length) || listen(listener, SOMAXCONN) ||
	    connect(fd, name, length))
		error = errno == EADDRINUSE ? EAGAIN : errno;
	else if (!start_daemon(listener))
		error = ENOEXEC;
	av_close(listener);
	return error;
}

int av_daemon_connect(unsigned ifindex, int *fd)
{
	struct sockaddr_un name = {.sun_family = AF_UNIX};
	socklen_t length = offsetof(struct sockaddr_un, sun_path) + 1 +
			   snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1,
				    AV_DAEMON_PROGRAM "-%u", ifindex);
	int error;

	*fd = local_socket();
	if (*fd < 0)
		return errno;
	if (!connect(*fd, (struct sockaddr *)&name, length))
		error = av_is_own_user(*fd) ? 0 : EACCES;
	else
		error = errno == ECONNREFUSED ? found_daemon(*fd, (struct sockaddr *)&name, length)
					      : errno;
	if (error)
		av_descriptor_drop(fd, AV_FD_SOCKET);
	return error;
}
