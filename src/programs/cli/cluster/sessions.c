#include "programs/cli/cluster/sessions.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/list.h"
#include "os/say.h"

#define EXIT_SSH_ERROR 255

struct session {
	struct av_list node;
	pid_t pid;
	int reply_fd;
	unsigned host, from_host;
};

static struct av_list sessions = AV_LIST_INIT(sessions);

static void enter(const struct av_cluster_plan *plan, unsigned host)
{
	av_must(av_host_enter(host), "enter %s", av_host_name(host).text);
	if (getenv("HOSTNAME"))
		setenv("HOSTNAME", av_host_name(host).text, 1);
	umask(plan->umask);
	setrlimit(RLIMIT_NOFILE, &plan->files);
}

static bool go_to(const char *directory)
{
	return directory && !chdir(directory) && !setenv("PWD", directory, 1);
}

static void take_terminal(void)
{
	sighandler_t before = signal(SIGTTOU, SIG_IGN);

	setpgid(0, 0);
	tcsetpgrp(STDIN_FILENO, getpid());
	signal(SIGTTOU, before);
}

pid_t av_start_command(const struct av_cluster_plan *plan)
{
	pid_t pid = fork();

	av_must(pid >= 0, "start the command");
	if (pid)
		return pid;
	enter(plan, 0);
	if (plan->directory && chdir(plan->directory))
		av_say(AV_WARNING, "the command starts in /, since host0 cannot enter %s: %m",
		       plan->directory);
	if (plan->interactive)
		take_terminal();
	signal(SIGCHLD, plan->on_child);
	sigprocmask(SIG_SETMASK, &plan->blocked, NULL);
	execv(plan->command[0], plan->command);
	av_must(false, "start the command");
	return -1;
}

/* Sets the variables that the client has sent, and returns its command. */
static char *read_text(int fd)
{
	struct stat status = {0};
	char *text = fstat(fd, &status) ? MAP_FAILED
					: mmap(NULL, (size_t)status.st_size, PROT_READ | PROT_WRITE,
					       MAP_PRIVATE, fd, 0);

	if (text == MAP_FAILED || text[status.st_size - 1])
		_exit(EXIT_SSH_ERROR);
	for (char *next = text; (next += strlen(next) + 1) < text + status.st_size;)
		putenv(next);
	return text;
}

/* As under sshd: in the home directory, in a session of its own, with default signals. */
static _Noreturn void become_session(const struct av_cluster_plan *plan,
				     const struct av_control_request *request,
				     const int fds[AV_CONTROL_FDS])
{
	char *command = read_text(fds[AV_CONTROL_TEXT_FD]);
	const char *shell = av_user_shell();
	sigset_t none;

	setsid();
	enter(plan, request->host);
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		dup2(fds[AV_CONTROL_STDIN_FD + fd], fd);
	closefrom(STDERR_FILENO + 1);
	if (request->terminal)
		ioctl(STDIN_FILENO, TIOCSCTTY, 0);
	if (!go_to(getenv("HOME")))
		go_to(plan->directory);
	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	execl(shell, basename(shell), *command ? "-c" : NULL, command, NULL);
	av_say(AV_ERROR, "ssh: cannot run %s: %m", shell);
	_exit(EXIT_SSH_ERROR);
}

void av_session_start(const struct av_cluster_plan *plan, const struct av_control_request *request,
		      const int fds[AV_CONTROL_FDS], int poll_fd)
{
	int reply_fd = fds[AV_CONTROL_REPLY_FD];
	struct session *session = malloc(sizeof(*session));
	pid_t pid = session ? fork() : -1;

	if (!pid)
		become_session(plan, request, fds);
	if (pid < 0) {
		av_control_reply(reply_fd, (struct av_control_reply){.error = errno});
		free(session);
		return;
	}
	*session = (struct session){.pid = pid,
				    .reply_fd = reply_fd,
				    .host = request->host,
				    .from_host = request->from_host};
	av_list_append(&sessions, &session->node);
	epoll_ctl(poll_fd, EPOLL_CTL_ADD, reply_fd,
		  &(struct epoll_event){EPOLLRDHUP, {.ptr = session}});
}

/* A child that has yet to call exec shares the socket, so closing would not leave the epoll set. */
static void finish(struct session *session, struct av_control_reply reply, int poll_fd)
{
	epoll_ctl(poll_fd, EPOLL_CTL_DEL, session->reply_fd, NULL);
	av_control_reply(session->reply_fd, reply);
	av_list_remove(&session->node);
	free(session);
}

/* The second call reaches a child that has not made its process group yet. */
void av_session_hang_up(void *session, int poll_fd)
{
	pid_t pid = ((struct session *)session)->pid;

	if (kill(-pid, SIGHUP))
		kill(pid, SIGHUP);
	finish(session, (struct av_control_reply){0}, poll_fd);
}

void av_session_end(pid_t pid, int wait_status, int poll_fd)
{
	av_list_each(node, &sessions) {
		struct session *session = av_container(node, struct session, node);

		if (session->pid == pid)
			finish(session, (struct av_control_reply){0, wait_status}, poll_fd);
	}
}

void av_sessions_crash(unsigned host, int poll_fd)
{
	av_list_each(node, &sessions) {
		struct session *session = av_container(node, struct session, node);

		/* It may not have entered the host yet. */
		if (session->host == host)
			kill(session->pid, SIGKILL);
		if (session->host == host || session->from_host == host)
			finish(session, (struct av_control_reply){.error = ECONNRESET}, poll_fd);
	}
}
