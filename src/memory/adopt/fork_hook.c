/*
 * fork calls _Fork directly, so no symbol can come between them. For one call, a jump replaces the
 * first instructions of _Fork. Any other caller comes through our own _Fork, and waits for the
 * lock.
 */
#include "memory/adopt/fork_hook.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/lib-names.h>
#include <string.h>

#include "memory/kernel.h"
#include "os/descriptor.h"
#include "os/valgrind.h"

struct jump {
	unsigned char code[8];
	pid_t (*target)(void);
};

#if defined(__x86_64__)
#define JUMP_CODE 0xff, 0x25, 0x02, 0, 0, 0, 0xcc, 0xcc /* jmp *2(%rip) */
#elif defined(__aarch64__)
#define JUMP_CODE 0x50, 0, 0, 0x58, 0, 0x02, 0x1f, 0xd6 /* ldr x16, 8; br x16 */
#endif

static av_fork_function *real_fork;
static pid_t (*hook_now)(av_fork_function *real_fork);
static struct jump original;

void av_fork_hook_prepare(void)
{
	real_fork = dlsym(dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD), "_Fork");
}

/* This file may write to code where mprotect is not allowed to. */
static bool write_through_proc(const struct jump *bytes)
{
	int fd = (int)syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/mem", O_WRONLY | O_CLOEXEC);
	bool written =
		syscall(SYS_pwrite64, fd, bytes, sizeof(*bytes), real_fork) == sizeof(*bytes);

	av_close(fd);
	return written;
}

static bool write_code(const struct jump *bytes)
{
	char *code = (char *)real_fork;
	struct av_range pages = av_pages_touched(av_range_at(code, sizeof(*bytes)));

	if (!syscall(SYS_mprotect, pages.start, av_range_length(pages),
		     (long)(AV_READ_WRITE | PROT_EXEC))) {
		memcpy(code, bytes, sizeof(*bytes));
		av_kernel_protect(pages, PROT_READ | PROT_EXEC);
	} else if (!write_through_proc(bytes)) {
		return false;
	}
	__builtin___clear_cache(code, code + sizeof(*bytes));
	av_valgrind(AV_VALGRIND_CODE_CHANGED, (uintptr_t)code, sizeof(*bytes));
	return true;
}

static pid_t hooked_fork(void)
{
	pid_t (*hook)(av_fork_function *) = hook_now;

	av_fork_hook_clear();
	return hook(real_fork);
}

bool av_fork_hook_set(pid_t (*hook)(av_fork_function *real_fork))
{
	if (!real_fork)
		return false;
	memcpy(&original, (const void *)real_fork, sizeof(original));
	hook_now = write_code(&(struct jump){{JUMP_CODE}, hooked_fork}) ? hook : NULL;
	return hook_now;
}

void av_fork_hook_clear(void)
{
	if (hook_now)
		write_code(&original);
	hook_now = NULL;
}

bool av_fork_hook_works(void)
{
	static int works = -1;

	if (works < 0 && real_fork) {
		memcpy(&original, (const void *)real_fork, sizeof(original));
		works = write_code(&original);
	}
	return works > 0;
}
