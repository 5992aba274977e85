/* Tries each mechanism as a program would meet it. */
#include "memory/machine.h"

#include <sys/resource.h>
#include <sys/uio.h>

#include "memory/adopt/guard.h"
#include "memory/maps.h"

static const char *why_no_mapping(void)
{
	struct rlimit limit;
	struct av_maps maps;

	if (getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur != RLIM_INFINITY)
		return "the size of files is limited (ulimit -f)";
	if (!av_maps_open(&maps))
		return "/proc/self/maps cannot be read";
	av_maps_close(&maps);
	return NULL;
}

static const char *why_no_attach(bool *on_request)
{
	char from = 1, to = 0, scope[8] = "0";
	struct iovec local = {&from, 1}, remote = {&to, 1};

	if (process_vm_writev(getpid(), &local, 1, &remote, 1, 0) != 1)
		return "process_vm_writev is refused, probably by a seccomp filter";
	av_read_small_file("/proc/sys/kernel/yama/ptrace_scope", scope, sizeof(scope));
	if (scope[0] == '0' || (geteuid() == 0 && scope[0] != '3'))
		return NULL;
	*on_request = scope[0] == '1';
	return "kernel.yama.ptrace_scope forbids it";
}

struct av_machine av_probe_machine(void)
{
	struct av_machine ways = {.no_mapping = why_no_mapping(),
				  .indexed_maps = av_maps_are_indexed()};

	if (!av_userfaultfd_works())
		ways.no_mapping_with_threads = "userfaultfd is refused, or cannot protect pages";
	ways.no_attach = why_no_attach(&ways.attach_on_request);
	return ways;
}
