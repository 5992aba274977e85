/*
 * The kernel restarts most calls after a stop. A few fail with EINTR, and a few return early with
 * part of their work done. An untimed one is restarted here. For the others the thread is sent to
 * av_finish_call, which does the rest and returns to the call's own return address.
 *
 * Either way the thread leaves the kernel with ERESTARTNOHAND. If a handler of the program runs, it
 * goes on at the address that we set, with the result that the signal would have caused anyway.
 * If none does, the kernel steps back by two bytes, to restart.
 */
#include "memory/adopt/interrupted.h"

#if defined(__x86_64__)
#include <dlfcn.h>
#include <errno.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <sys/ptrace.h>
#include <sys/user.h>

#include "memory/adopt/finish.h"
#include "memory/kernel.h"

enum {
	ERESTARTNOHAND = 514,
	CODE_SEGMENT_64 = 0x33
};

#define LARGEST_STACK (UINT64_C(1) << 30)

static struct av_range libc_code;
static uint64_t main_stack;

static int find_libc(struct dl_phdr_info *object, size_t size AV_UNUSED, void *inside)
{
	for (unsigned i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *part = &object->dlpi_phdr[i];
		uint64_t start = object->dlpi_addr + part->p_vaddr;

		if (part->p_type == PT_LOAD &&
		    av_within((uintptr_t)inside, 1, start, part->p_memsz))
			libc_code = (struct av_range){start, start + part->p_memsz};
	}
	return 0;
}

void av_interrupted_prepare(void)
{
	void *const *stack_end = dlsym(RTLD_DEFAULT, "__libc_stack_end");

	main_stack = stack_end ? (uintptr_t)*stack_end : 0;
	dl_iterate_phdr(find_libc, (void *)gnu_get_libc_version);
}

bool av_can_mend_calls(void)
{
	return true;
}

/* A runtime with tiny stacks, such as Go's, makes its own calls and expects interruptions. */
static bool has_room_on_stack(const struct user_regs_struct *registers)
{
	return (registers->rip >= libc_code.start && registers->rip < libc_code.end) ||
	       registers->fs_base - registers->rsp < LARGEST_STACK ||
	       main_stack - registers->rsp < LARGEST_STACK;
}

static bool mend(struct user_regs_struct *registers)
{
	const struct av_system_call call = {(long)registers->orig_rax,
					    {(long)registers->rdi, (long)registers->rsi,
					     (long)registers->rdx, (long)registers->r10,
					     (long)registers->r8, (long)registers->r9},
					    (long)registers->rax};

	/* Only a call that has just returned has its own address in rcx. */
	if (call.number < 0 || registers->cs != CODE_SEGMENT_64 ||
	    registers->rcx != registers->rip || (call.result < 0 && call.result != -EINTR))
		return false;
	if (registers->rip == (uintptr_t)av_step_returned) {
		registers->rcx = registers->rax;
		registers->rip = (uintptr_t)av_step_signalled;
	} else if (av_needs_finishing(&call) && has_room_on_stack(registers)) {
		registers->r11 = registers->rax;
		registers->rip = (uintptr_t)av_finish_signalled;
	} else if (call.result != -EINTR || call.number == SYS_close || av_has_timeout(&call)) {
		return false;
	}
	registers->rax = (uint64_t)-ERESTARTNOHAND;
	return true;
}

void av_mend_call(int thread)
{
	struct user_regs_struct registers;

	/* NOLINTNEXTLINE(clang-analyzer-core.*): the kernel fills them. */
	if (!av_raw_call(SYS_ptrace, PTRACE_GETREGS, thread, 0, &registers) && mend(&registers))
		av_raw_call(SYS_ptrace, PTRACE_SETREGS, thread, 0, &registers);
}
#else
void av_interrupted_prepare(void)
{
}

bool av_can_mend_calls(void)
{
	return false;
}

void av_mend_call(int thread AV_UNUSED)
{
}
#endif
