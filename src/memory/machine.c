/* Tries each mechanism as a program would meet it. */
#include "memory/machine.h"

#include <errno.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/uio.h>

#include "memory/access/revocable.h"
#include "memory/adopt/fork_hook.h"
#include "memory/adopt/interrupted.h"
#include "memory/adopt/pins.h"
#include "memory/adopt/tracer.h"
#include "memory/maps.h"
#include "os/seccomp.h"

static char yama_scope(void)
{
	char scope[8] = "0";

	av_read_small_file("/proc/sys/kernel/yama/ptrace_scope", scope, sizeof(scope));
	return geteuid() == 0 && scope[0] != '3' ? '0' : scope[0];
}

static const char *why_no_mapping(void)
{
	struct av_maps maps;

	if (!av_has_sequences())
		return av_reason_text(AV_REASON_NO_SEQUENCES);
	if (!av_maps_open(&maps))
		return "/proc/self/maps cannot be read";
	av_maps_close(&maps);
	return NULL;
}

static const char *why_no_adoption(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur != RLIM_INFINITY)
		return "the size of files is limited (ulimit -f)";
	av_fork_hook_prepare();
	return av_fork_hook_works() ? NULL : av_reason_text(AV_REASON_NO_FORK_HOOK);
}

static const char *why_no_hold(void)
{
	if (!av_can_mend_calls())
		return "threads can be held only on x86-64";
	if (!av_call_is_safe(AV_CALL_PTRACE) ||
	    av_raw_call(SYS_ptrace, PTRACE_INTERRUPT, 0) != -ESRCH)
		return "ptrace is refused, probably by a seccomp filter";
	if (!av_may_clone())
		return "/proc belongs to another PID namespace";
	return yama_scope() > '1' ? "kernel.yama.ptrace_scope forbids ptrace" : NULL;
}

static const char *why_no_attach(bool *on_request)
{
	char from = 1, to = 0;
	struct iovec local = {&from, 1}, remote = {&to, 1};

	if (!av_call_is_safe(AV_CALL_CMA) ||
	    process_vm_writev(getpid(), &local, 1, &remote, 1, 0) != 1)
		return "process_vm_writev is refused, probably by a seccomp filter";
	*on_request = yama_scope() == '1';
	return yama_scope() == '0' ? NULL : "kernel.yama.ptrace_scope forbids it";
}

struct av_machine av_probe_machine(void)
{
	av_try_filters();

	struct av_machine machine = {.no_mapping = why_no_mapping(),
				     .no_adoption = why_no_adoption(),
				     .no_adoption_with_threads = why_no_hold(),
				     .indexed_maps = av_maps_are_indexed()};

	if (!av_call_is_safe(AV_CALL_USERFAULTFD) || !av_can_test_pins())
		machine.no_adoption_with_pinners =
			"userfaultfd is refused, or is older than Linux 6.8";
	machine.no_attach = why_no_attach(&machine.attach_on_request);
	return machine;
}
