/* The device makes its memory calls through syscall(), which this program replaces. */
#include "probe.h"

#include <dlfcn.h>
#include <seccomp.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define PAGES_FILE "/memfd:anyverbs-pages "

static _Atomic long hooked_call = -1;
static void (*call_hook)(void);
static _Atomic uint64_t attaches;

void before_call(long number, void (*hook)(void))
{
	call_hook = hook;
	hooked_call = number;
}

uint64_t attach_calls(void)
{
	return attaches;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
__attribute__((no_sanitize("address", "thread", "undefined"))) long syscall(long number, ...)
{
	static long (*_Atomic real)(long, ...);
	long arguments[6], expected = number;
	va_list list;

	va_start(list, number);
	for (int i = 0; i < 6; i++)
		arguments[i] = va_arg(list, long);
	va_end(list);
	if (!real)
		real = dlsym(RTLD_NEXT, "syscall");
	if (hooked_call == number && atomic_compare_exchange_strong(&hooked_call, &expected, -1))
		call_hook();

	long result = real(number, arguments[0], arguments[1], arguments[2], arguments[3],
			   arguments[4], arguments[5]);

	if ((number == SYS_process_vm_writev || number == SYS_process_vm_readv) && result > 0)
		attaches++;
	return result;
}

/* LeakSanitizer needs ptrace. The variable reaches the children, which inherit the filter. */
int __lsan_is_turned_off(void)
{
	return getenv("TEST_WITHOUT_PTRACE") != NULL;
}

static void add_filter(int number, uint32_t action, const struct scmp_arg_cmp *condition)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);

	if (number == SYS_ptrace)
		setenv("TEST_WITHOUT_PTRACE", "1", 1);
	assert_ok(seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1));
	assert_ok(seccomp_rule_add_array(filter, action, number, condition != NULL, condition));
	assert_ok(seccomp_load(filter));
	seccomp_release(filter);
}

void refuse_call(int number, int error)
{
	add_filter(number, SCMP_ACT_ERRNO(error), NULL);
}

void kill_for_call(int number)
{
	add_filter(number, SCMP_ACT_KILL_PROCESS, NULL);
}

void refuse_attach(void)
{
	refuse_call(SYS_process_vm_writev, EPERM);
	refuse_call(SYS_process_vm_readv, EPERM);
}

void imitate_old_kernel(void)
{
	enum {
		POPULATE_READ = 22,
		POPULATE_WRITE = 23
	};

	add_filter(SYS_ioctl, SCMP_ACT_ERRNO(ENOTTY),
		   &SCMP_A1(SCMP_CMP_MASKED_EQ, UINT16_MAX, (uint16_t)_IO('f', 17)));
	add_filter(SYS_madvise, SCMP_ACT_ERRNO(EINVAL), &SCMP_A2(SCMP_CMP_EQ, POPULATE_READ));
	add_filter(SYS_madvise, SCMP_ACT_ERRNO(EINVAL), &SCMP_A2(SCMP_CMP_EQ, POPULATE_WRITE));
}

size_t adopted_bytes(const void *pages, size_t length)
{
	uintptr_t from = (uintptr_t)pages, to = from + length;
	FILE *maps = fopen("/proc/self/maps", "re");
	size_t adopted = 0;
	char line[512], *rest;

	assert_non_null(maps);
	while (fgets(line, sizeof(line), maps)) {
		uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);

		if (start < to && end > from && rest[4] == 's' && strstr(rest, PAGES_FILE))
			adopted += (end < to ? end : to) - (start > from ? start : from);
	}
	fclose(maps);
	return adopted;
}

size_t huge_bytes(const void *pages, size_t length)
{
	char *text = read_text("/proc/self/smaps"), *rest;
	bool inside = false;
	size_t kibibytes = 0;

	for (char *line = strtok(text, "\n"); line; line = strtok(NULL, "\n")) {
		uintptr_t start = strtoull(line, &rest, 16);

		if (*rest == '-')
			inside = start < (uintptr_t)pages + length &&
				 strtoull(rest + 1, NULL, 16) > (uintptr_t)pages;
		else if (inside &&
			 (strstr(line, "AnonHugePages:") || strstr(line, "ShmemPmdMapped:")))
			kibibytes += strtoull(strchr(line, ':') + 1, NULL, 10);
	}
	free(text);
	return kibibytes << 10;
}

/* Ours was opened before any peer's came. */
size_t pages_file_bytes(void)
{
	for (int fd = 0; fd < 1024; fd++) {
		char link[32], target[64] = "";
		struct stat status;

		snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
		if (readlink(link, target, sizeof(target) - 1) > 0 && strstr(target, PAGES_FILE) &&
		    fstat(fd, &status) == 0)
			return (size_t)status.st_blocks * 512;
	}
	fail_with("there is no pages file");
}

bool is_alone(void)
{
	return count_entries("/proc/self/task") == 2;
}
