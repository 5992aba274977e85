/* Succeeds if this machine lets a process set a hardware watchpoint, as `explore` would. */
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void)
{
#ifdef __x86_64__
	static uint64_t word;
	struct perf_event_attr attr = {.type = PERF_TYPE_BREAKPOINT,
				       .size = sizeof(attr),
				       .bp_type = HW_BREAKPOINT_W,
				       .bp_addr = (uintptr_t)&word,
				       .bp_len = sizeof(word),
				       .exclude_kernel = 1,
				       .exclude_hv = 1};

	return prctl(PR_GET_SECCOMP) || syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0) < 0;
#else
	return 1;
#endif
}
