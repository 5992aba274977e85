/* The wording of the reasons. docs/memory.md lists them. */
#include "memory/region/reason.h"

static const struct {
	const char *code, *text;
} reasons[AV_REASON_COUNT] = {
	[AV_NO_REASON] = {"", ""},
	[AV_REASON_OPTION] = {"option", "--memory forbids it"},
	[AV_REASON_NO_ACCESS] = {"no-access", "no peer has access to it"},
	[AV_REASON_ON_DEMAND] = {"on-demand", "it is an on-demand region"},
	[AV_REASON_STACK] = {"stack", "it is on a thread's stack, or in its TLS"},
	[AV_REASON_PRIVATE_FILE] = {"private-file",
				    "it is a private mapping of a file or of huge pages"},
	[AV_REASON_READ_ONLY] = {"read-only",
				 "its private pages are not writable, or are executable"},
	[AV_REASON_LOST_OBJECT] = {"lost-object",
				   "no descriptor or path leads to its shared object"},
	[AV_REASON_NO_PAGES_FILE] = {"no-pages-file",
				     "the pages file is unusable: see ulimit -f, and /proc"},
	[AV_REASON_NO_FORK_HOOK] =
		{"no-fork-hook",
		 "a forked child could not be given a copy: glibc is older than 2.34, or its code cannot be made writable"},
	[AV_REASON_NO_SEQUENCES] =
		{"no-rseq",
		 "there are no restartable sequences: glibc is older than 2.35, or this is valgrind or gVisor"},
	[AV_REASON_UNMAPPED] = {"unmapped", "the program has unmapped it"},
	[AV_REASON_DEFERRED] =
		{"deferred",
		 "registrations have been frequent, so it is adopted once it carries traffic"},
	[AV_REASON_UNFINISHED] = {"in-progress", "it is being adopted"},
	[AV_REASON_TOO_MANY] = {"too-many",
				"too many separate ranges are mapped: see vm.max_map_count"},
	[AV_REASON_NO_MEMORY] = {"no-memory", "memory or descriptors ran out"},
	[AV_REASON_SECCOMP] = {"seccomp",
			       "a seccomp filter may kill on the calls that hold other threads"},
	[AV_REASON_NO_PTRACE] =
		{"no-ptrace",
		 "other threads cannot be held: ptrace is refused, or a debugger is attached"},
	[AV_REASON_KERNEL_THREADS] =
		{"kernel-threads",
		 "a thread of io_uring or vhost is at work in the process, and cannot be held"},
	[AV_REASON_THREADS_BUSY] = {"threads-busy",
				    "another thread is in a call that must not be interrupted now"},
	[AV_REASON_PINNED] = {"pinned", "the kernel has pinned its pages"},
	[AV_REASON_MAY_BE_PINNED] =
		{"may-be-pinned",
		 "io_uring, AIO or a device may have pinned its pages, and UFFDIO_MOVE cannot tell"},
};

const char *av_reason_code(enum av_reason reason)
{
	return reasons[(unsigned)reason < AV_REASON_COUNT ? reason : AV_NO_REASON].code;
}

const char *av_reason_text(enum av_reason reason)
{
	return reasons[(unsigned)reason < AV_REASON_COUNT ? reason : AV_NO_REASON].text;
}
