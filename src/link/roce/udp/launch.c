/* Starts the port daemon so that the program never learns of it: no SIGCHLD, and nothing for
 * wait(). */
#include "link/roce/udp/launch.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "os/descriptor.h"

#define STACK_BYTES (64 << 10)
#define HOLD_TRIES 4
#define HOLD_REPLY_MS 100
#define HOLD_PAUSE_US 2000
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

/* What seccomp_level gave before the program ran; UINT_MAX if it had no --net then. */
static unsigned level_at_start = UINT_MAX;

/* Rises with each seccomp filter of this thread. Before Linux 5.9 it rises only with the first. */
static unsigned seccomp_level(void)
{
	FILE *status = fopen("/proc/thread-self/status", "re");
	unsigned level = 0;
	char line[128];

	while (status && fgets(line, sizeof(line), status))
		if (!strncmp(line, "Seccomp", strlen("Seccomp")) && strchr(line, ':'))
			level += (unsigned)strtoul(strchr(line, ':') + 1, NULL, 10);
	if (status)
		fclose(status);
	return level;
}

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

/* This child never calls exec, so its exit sends no signal. The daemon then passes to init. */
static IN_CHILD int run_intermediate(void *argument)
{
	struct launch *launch = argument;

	return __clone(become_daemon, launch->stacks[0] + STACK_BYTES,
		       CLONE_VM | CLONE_VFORK | SIGCHLD, launch) < 0 ||
	       launch->failed;
}

static bool find_program(struct launch *launch, const char *directory)
{
	static const char anchor;
	Dl_info library;

	if (directory)
		snprintf(launch->path, PATH_MAX, "%s/", directory);
	else if (!dladdr(&anchor, &library) || !realpath(library.dli_fname, launch->path))
		return false;
	memcpy(strrchr(launch->path, '/') + 1, AV_DAEMON_PROGRAM, sizeof(AV_DAEMON_PROGRAM));
	return !access(launch->path, X_OK);
}

static bool start_daemon(int listener, const char *directory)
{
	struct launch *launch = calloc(1, sizeof(*launch));
	int status = 0, child = -1;
	sigset_t all, saved;

	if (launch && find_program(launch, directory)) {
		launch->listener = listener;
		sigfillset(&all);
		pthread_sigmask(SIG_SETMASK, &all, &saved);
		child = __clone(run_intermediate, launch->stacks[1] + STACK_BYTES,
				CLONE_VM | CLONE_VFORK, launch);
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

/* Connects before the daemon runs, so that no other process can come between. */
static int start_and_connect(int fd, const struct sockaddr *name, socklen_t length,
			     const char *directory)
{
	/* A filter of the program's own may kill it for clone or exec, and no trial can tell. */
	if (seccomp_level() > level_at_start)
		return EPERM;

	int listener = local_socket(), error = 0;

	if (listener < 0 || bind(listener, name, length) || listen(listener, SOMAXCONN) ||
	    connect(fd, name, length))
		error = errno == EADDRINUSE ? EAGAIN : errno;
	else if (!start_daemon(listener, directory))
		error = ENOEXEC;
	av_close(listener);
	return error;
}

/* The daemon gets our token and our arena. Root could take them anyway. */
static bool is_trusted(uid_t user)
{
	return user == geteuid() || (av_fabric_token() && (!user || av_fabric_knows_user(user)));
}

static int connect_or_start(unsigned ifindex, const char *directory, int *fd)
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
		error = is_trusted(av_peer_user(*fd)) ? 0 : EACCES;
	else if (errno == ECONNREFUSED)
		error = start_and_connect(*fd, (struct sockaddr *)&name, length, directory);
	else
		error = errno;
	if (error)
		av_descriptor_drop(fd, AV_FD_SOCKET);
	return error;
}

int av_daemon_connect(unsigned ifindex, int *fd)
{
	return connect_or_start(ifindex, NULL, fd);
}

bool av_daemon_send(int fd, struct av_daemon_request request, int passed_fd)
{
	union av_daemon_control control = {.header = {.cmsg_len = CMSG_LEN(sizeof(int)),
						      .cmsg_level = SOL_SOCKET,
						      .cmsg_type = SCM_RIGHTS}};
	struct msghdr message = {.msg_iov = &(struct iovec){&request, sizeof(request)},
				 .msg_iovlen = 1,
				 .msg_control = &control,
				 .msg_controllen = passed_fd < 0 ? 0 : CMSG_SPACE(sizeof(int))};

	request.version = AV_DAEMON_VERSION;
	request.token = av_fabric_token();
	memcpy(CMSG_DATA(&control.header), &passed_fd, sizeof(int));
	return sendmsg(fd, &message, MSG_NOSIGNAL) > 0;
}

/* False if it is worth another try. An idle daemon of another user or version exits for us. */
static bool send_hold(unsigned ifindex, const char *directory, int hold_fd)
{
	struct av_daemon_reply reply;
	int fd, error = connect_or_start(ifindex, directory, &fd);

	if (error)
		return error != EAGAIN && error != EACCES;

	/* A daemon that is slow to reply still takes the hold. */
	bool held =
		av_daemon_send(fd, (struct av_daemon_request){.kind = AV_DAEMON_HOLD}, hold_fd) &&
		(!poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, HOLD_REPLY_MS) ||
		 (recv(fd, &reply, sizeof(reply), 0) == sizeof(reply) && !reply.error));

	av_close(fd);
	return held;
}

/* programs/daemon/holds.c explains the mapping. It is a raw call because mmap may be hooked. */
void av_daemon_hold(const char *interface, const char *directory)
{
	bool several = strchr(interface, ',');
	unsigned ifindex = several ? 0 : if_nametoindex(interface);
	int fd = several || ifindex
			 ? memfd_create("anyverbs-daemon-hold", MFD_CLOEXEC | MFD_ALLOW_SEALING)
			 : -1;

	if (fd < 0)
		return;
	level_at_start = seccomp_level();
	syscall(SYS_mmap, NULL, 1L, (long)PROT_NONE, (long)MAP_SHARED, (long)fd, 0L);
	for (unsigned i = 0; i < HOLD_TRIES && !send_hold(ifindex, directory, fd); i++)
		usleep(HOLD_PAUSE_US);
	av_close(fd);
}
