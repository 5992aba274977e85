/* Watchpoints that record one sample each. Only their mapping keeps them, and no descriptor. */
#include "diag/chaos/watchpoint.h"

#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "diag/site.h"
#include "os/raw_call.h"

/* Only x86 reports the address behind the instruction, as a site is, and goes on by itself. */
#ifdef __x86_64__
#define HAS_WATCHPOINTS true
#else
#define HAS_WATCHPOINTS false
#endif

struct av_watchpoint {
	struct perf_event_mmap_page control;
};

struct sample {
	struct perf_event_header header;
	uint64_t address, stack_size, top_of_stack;
};

/* The page of control, and one of samples. */
static size_t mapping_size(void)
{
	return 2 * (size_t)getpagesize();
}

struct av_watchpoint *av_watchpoint_set(int thread, const void *address, bool on_loads_too)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_BREAKPOINT,
		.size = sizeof(attr),
		.bp_type = on_loads_too ? HW_BREAKPOINT_RW : HW_BREAKPOINT_W,
		.bp_addr = (uintptr_t)address,
		.bp_len = (uintptr_t)address % 8 ? HW_BREAKPOINT_LEN_1 : HW_BREAKPOINT_LEN_8,
		.sample_period = 1,
		.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_STACK_USER,
		.sample_stack_user = sizeof(uint64_t),
		.disabled = 1,
		.exclude_kernel = 1,
		.exclude_hv = 1,
	};

	/* A seccomp filter might kill the process for this call. */
	if (!HAS_WATCHPOINTS || av_raw_call(SYS_prctl, PR_GET_SECCOMP))
		return NULL;
	long fd = av_raw_call(SYS_perf_event_open, &attr, thread, -1, -1, PERF_FLAG_FD_CLOEXEC);

	if (av_raw_failed(fd))
		return NULL;
	long memory =
		av_raw_call(SYS_mmap, 0, mapping_size(), PROT_READ | PROT_WRITE, MAP_SHARED, fd);

	/*
	 * It turns itself off after one access, so a program that spins on the word is not slowed.
	 */
	av_raw_call(SYS_ioctl, fd, PERF_EVENT_IOC_REFRESH, 1);
	av_raw_call(SYS_close, fd);
	return av_raw_failed(memory) ? NULL : av_pointer((uint64_t)memory);
}

static bool is_our_code(uint64_t address)
{
	extern const char own_start[] __asm__("__ehdr_start") __attribute__((visibility("hidden")));
	extern const char own_end[] __asm__("_end") __attribute__((visibility("hidden")));

	return address >= (uintptr_t)own_start && address < (uintptr_t)own_end;
}

/* memcpy and its like call nothing, so in them the top of the stack leads to their caller. */
static const void *site_of(const struct sample *sample)
{
	const void *here = av_pointer(sample->address), *caller = av_pointer(sample->top_of_stack);

	if (sample->header.type != PERF_RECORD_SAMPLE || is_our_code(sample->address))
		return NULL;
	if (!av_site_is_in_library(here) || !sample->stack_size)
		return here;
	if (is_our_code(sample->top_of_stack))
		return NULL;
	return caller && !av_site_is_in_library(caller) ? caller : here;
}

const void *av_watchpoint_take(struct av_watchpoint *watchpoint)
{
	const void *site = NULL;

	if (!watchpoint)
		return NULL;
	if (__atomic_load_n(&watchpoint->control.data_head, __ATOMIC_ACQUIRE))
		site = site_of((const struct sample *)((char *)watchpoint + getpagesize()));
	av_raw_call(SYS_munmap, watchpoint, mapping_size());
	return site;
}
