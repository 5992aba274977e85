#include "programs/cli/child.h"

#include <stddef.h>
#include <sys/resource.h>
#include <sys/wait.h>

void av_block_forwarded_signals(sigset_t *signals, sigset_t *inherited)
{
	sigfillset(signals);
	sigdelset(signals, SIGTSTP);
	sigdelset(signals, SIGTTIN);
	sigdelset(signals, SIGTTOU);
	sigprocmask(SIG_BLOCK, signals, inherited);
}

/* What the kernel sends, as for Ctrl-C, reaches the whole process group without our help. */
int av_wait_and_forward(pid_t child, const sigset_t *signals)
{
	siginfo_t signal;
	int status = 0;

	while (waitpid(child, &status, WNOHANG) == 0)
		if (sigwaitinfo(signals, &signal) > 0 && signal.si_code <= 0)
			kill(child, signal.si_signo);
	return status;
}

int av_die_by(int number)
{
	sigset_t only;

	setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
	signal(number, SIG_DFL);
	sigemptyset(&only);
	sigaddset(&only, number);
	sigprocmask(SIG_UNBLOCK, &only, NULL);
	raise(number);
	return 128 + number;
}
