/*
 * The one signal handler of anyverbs. It is installed when a peer's file that can shrink is first
 * mapped, and passes on every SIGBUS that did not strike one of our sequences.
 */
#include "memory/access/truncation.h"

#include <signal.h>
#include <ucontext.h>

#include "memory/access/hazard.h"
#include "os/clock.h"
#include "os/engine.h"

/* The program may replace the handler or block the signal at any time. */
#define TRUST (10 * AV_MILLISECOND)

/* The kernel moves a thread there before it delivers a signal in a sequence. */
extern const char __start_av_restarts[] __attribute__((visibility("hidden")));
extern const char __stop_av_restarts[] __attribute__((visibility("hidden")));

static struct sigaction previous;
static atomic_flag installed = ATOMIC_FLAG_INIT;
static AV_THREAD_LOCAL volatile bool struck;

static bool struck_a_sequence(const ucontext_t *context)
{
#if defined(__x86_64__)
	uintptr_t at = (uintptr_t)context->uc_mcontext.gregs[REG_RIP];
#else
	uintptr_t at = context->uc_mcontext.pc;
#endif

	return at >= (uintptr_t)__start_av_restarts && at < (uintptr_t)__stop_av_restarts;
}

static void on_bus_error(int number, siginfo_t *info, void *context)
{
	bool is_fault = info->si_code > 0;

	if (is_fault && struck_a_sequence(context)) {
		atomic_store(&av_thread_hazard->cut, av_load(&av_thread_hazard->section));
		struck = true;
	} else if (previous.sa_handler == SIG_DFL || (previous.sa_handler == SIG_IGN && is_fault)) {
		signal(number, SIG_DFL);
		if (!is_fault) /* a fault comes again by itself */
			raise(number);
	} else if (previous.sa_flags & SA_SIGINFO) {
		previous.sa_sigaction(number, info, context);
	} else if (previous.sa_handler != SIG_IGN) {
		previous.sa_handler(number);
	}
}

static void install(void)
{
	sigaction(SIGBUS, NULL, &previous);

	struct sigaction ours = previous;

	ours.sa_sigaction = on_bus_error;
	ours.sa_flags |= SA_SIGINFO;
	sigaction(SIGBUS, &ours, NULL);
}

bool av_survives_truncation(void)
{
	static AV_THREAD_LOCAL uint64_t trusted_until;
	static AV_THREAD_LOCAL bool survives;
	struct sigaction present;
	sigset_t signals;

	if (av_now() < trusted_until)
		return survives;
	if (!atomic_flag_test_and_set(&installed))
		install();
	sigemptyset(&signals);
	if (av_on_engine_thread())
		sigaddset(&signals, SIGBUS);
	pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
	pthread_sigmask(SIG_BLOCK, NULL, &signals);
	sigaction(SIGBUS, NULL, &present);
	survives = present.sa_sigaction == on_bus_error && !sigismember(&signals, SIGBUS);
	trusted_until = av_now() + TRUST;
	return survives;
}

bool av_take_bus_error(void)
{
	bool was_struck = struck;

	struck = false;
	return was_struck;
}
