/* The cluster's init: builds it, then reaps children and serves requests until the command ends. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/descriptor.h"
#include "programs/cli/cluster/sessions.h"
#include "programs/cli/command.h"
#include "programs/cli/environment.h"

/* Linux's smallest default for pid_max is 32,768. */
#define FIRST_PIDS 20000

/* An event's data points to one of these descriptors, or else to a session. */
static int signal_fd, control_fd, launcher_fd;
static int poll_fd;
static pid_t command;

/* Programs name files in /tmp by host name and pid, which parallel clusters would have alike. */
static void scatter_pids(void)
{
	unsigned random = 0;

	if (getrandom(&random, sizeof(random), GRND_NONBLOCK) > 0)
		av_write_text("/proc/sys/kernel/ns_last_pid", "%u", 1 + random % FIRST_PIDS);
}

static void watch(int *fd)
{
	av_must(*fd >= 0 && !epoll_ctl(poll_fd, EPOLL_CTL_ADD, *fd,
				       &(struct epoll_event){EPOLLIN, {.ptr = fd}}),
		"listen for requests");
}

static int change_host(enum av_control_kind kind, unsigned host)
{
	bool running = av_host_is_running(host);

	if (kind == AV_CONTROL_RESTORE && !running)
		av_host_boot(host);
	else if (running)
		av_network_connect(host, kind == AV_CONTROL_RESTORE);
	if (kind == AV_CONTROL_CRASH && running) {
		av_host_crash(host);
		av_sessions_crash(host, poll_fd);
	}
	return kind == AV_CONTROL_RUN ? EHOSTDOWN : 0;
}

static void serve(const struct av_cluster_plan *plan)
{
	struct av_control_request request;
	int fds[AV_CONTROL_FDS];

	if (!av_control_receive(control_fd, &request, fds))
		return;
	if (request.kind == AV_CONTROL_RUN && av_host_is_running(request.host))
		av_session_start(plan, &request, fds, poll_fd);
	else
		av_control_reply(fds[AV_CONTROL_REPLY_FD],
				 (struct av_control_reply){
					 .error = change_host(request.kind, request.host)});
	for (unsigned i = AV_CONTROL_REPLY_FD + 1; i < AV_CONTROL_FDS; i++)
		av_close(fds[i]);
}

/* The command's wait status, or -1 while it runs. A terminal's signals reach it without us. */
static int take_signal(void)
{
	struct signalfd_siginfo signal;
	int status;

	if (read(signal_fd, &signal, sizeof(signal)) == sizeof(signal) && signal.ssi_code <= 0 &&
	    !signal.ssi_pid)
		kill(command, (int)signal.ssi_signo);
	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
		if (pid == command)
			return status;
		av_session_end(pid, status, poll_fd);
	}
	return -1;
}

/* Handles one event at a time, so that none can refer to a session that has been freed. */
static int run(const struct av_cluster_plan *plan)
{
	struct epoll_event event;
	int status = -1;

	while (status < 0) {
		if (epoll_wait(poll_fd, &event, 1, -1) != 1)
			continue;
		if (event.data.ptr == &launcher_fd)
			break;
		if (event.data.ptr == &signal_fd)
			status = take_signal();
		else if (event.data.ptr == &control_fd)
			serve(plan);
		else
			av_session_hang_up(event.data.ptr, poll_fd);
	}
	return status;
}

/* The settings can be checked only now, since the devices depend on the cluster's files. */
static void prepare_environment(const struct av_cluster_plan *plan)
{
	mode_t own = umask(plan->umask);

	if (!av_prepare_environment() || av_topology_init())
		_exit(AV_EXIT_USAGE);
	umask(own);
}

int av_run_cluster(const struct av_cluster_plan *plan, int launcher)
{
	sigset_t signals;

	av_hosts_start(plan);
	prepare_environment(plan);
	av_mount_names();
	av_network_start();
	for (unsigned host = 0; host < plan->hosts; host++)
		av_host_boot(host);
	scatter_pids();
	if (!fork())
		av_follow_counters();

	sigprocmask(SIG_BLOCK, NULL, &signals);
	poll_fd = epoll_create1(EPOLL_CLOEXEC);
	signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
	control_fd = av_control_listen();
	launcher_fd = launcher;
	watch(&signal_fd);
	watch(&control_fd);
	watch(&launcher_fd);
	command = av_start_command(plan);
	return run(plan);
}
