#include "programs/cli/cluster/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "os/util.h"

#define CHUNK 4096

enum {
	INPUT,
	MASTER,
	SIGNALS,
	DONE
};

/* Input that the terminal has not taken yet. To wait for it would also stop the output. */
struct backlog {
	char bytes[CHUNK];
	ssize_t start, end;
};

int av_terminal_open(int *slave)
{
	struct termios modes;
	struct winsize size;
	int master;

	if (openpty(&master, slave, NULL, tcgetattr(STDIN_FILENO, &modes) ? NULL : &modes,
		    ioctl(STDIN_FILENO, TIOCGWINSZ, &size) ? NULL : &size))
		return -1;
	fcntl(master, F_SETFL, O_NONBLOCK);
	return master;
}

/* False once there is nothing to read for now. */
static bool show_output(struct pollfd *master)
{
	char bytes[CHUNK];
	ssize_t length = read(master->fd, bytes, sizeof(bytes)), written = 0;

	if (length < 0 && errno != EAGAIN)
		master->fd = -1;
	for (ssize_t at = 0; at < length && written >= 0; at += written)
		written = write(STDOUT_FILENO, bytes + at, (size_t)(length - at));
	return length > 0;
}

static void pass_input(struct pollfd *fds, struct backlog *backlog)
{
	if (fds[INPUT].revents && backlog->start == backlog->end) {
		ssize_t length = read(fds[INPUT].fd, backlog->bytes, sizeof(backlog->bytes));

		backlog->start = 0;
		backlog->end = AV_MAX(length, 0);
		if (length <= 0)
			fds[INPUT].fd = -1;
	}

	ssize_t taken = write(fds[MASTER].fd, backlog->bytes + backlog->start,
			      (size_t)(backlog->end - backlog->start));

	backlog->start += AV_MAX(taken, 0);
	fds[INPUT].events = backlog->start == backlog->end ? POLLIN : 0;
	fds[MASTER].events = backlog->start == backlog->end ? POLLIN : POLLIN | POLLOUT;
}

/* Returns a signal that should end us, or 0. */
static int take_signal(const struct pollfd *fds)
{
	struct signalfd_siginfo signal = {0};
	struct winsize size;

	if (!fds[SIGNALS].revents || read(fds[SIGNALS].fd, &signal, sizeof(signal)) < 0)
		return 0;
	if (!ioctl(STDIN_FILENO, TIOCGWINSZ, &size))
		ioctl(fds[MASTER].fd, TIOCSWINSZ, &size);
	return signal.ssi_signo == SIGWINCH ? 0 : (int)signal.ssi_signo;
}

static int relay(struct pollfd fds[DONE + 1])
{
	struct backlog backlog = {0};
	int fatal = 0;

	while (!fatal && !fds[DONE].revents && poll(fds, DONE + 1, -1) > 0) {
		show_output(&fds[MASTER]);
		pass_input(fds, &backlog);
		fatal = take_signal(fds);
	}
	while (!fatal && show_output(&fds[MASTER]))
		;
	return fatal;
}

void av_terminal_relay(int master, int input, int done_fd)
{
	static const int numbers[] = {SIGWINCH, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
	struct termios usual, raw;
	bool is_terminal = !tcgetattr(input, &usual);
	sigset_t signals, before;

	sigemptyset(&signals);
	for (size_t i = 0; i < AV_COUNT(numbers); i++)
		sigaddset(&signals, numbers[i]);
	sigprocmask(SIG_BLOCK, &signals, &before);
	if (is_terminal) {
		raw = usual;
		cfmakeraw(&raw);
		tcsetattr(input, TCSADRAIN, &raw);
	}

	int fatal = relay((struct pollfd[]){[INPUT] = {input, POLLIN, 0},
					    [MASTER] = {master, POLLIN, 0},
					    [SIGNALS] = {signalfd(-1, &signals, 0), POLLIN, 0},
					    [DONE] = {done_fd, POLLIN, 0}});

	if (is_terminal)
		tcsetattr(input, TCSADRAIN, &usual);
	sigprocmask(SIG_SETMASK, &before, NULL);
	if (fatal && !raise(fatal))
		_exit(128 + fatal);
}
