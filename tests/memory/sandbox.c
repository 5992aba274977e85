/* The sandboxes, and the events that their cases provoke. */
#include "sandbox.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "probe.h"
#include "support/endpoint.h"

static enum sandbox sandbox;

void enter_sandbox(enum sandbox kind)
{
	static const int all[] = {SYS_userfaultfd, SYS_ptrace, SYS_process_vm_readv,
				  SYS_process_vm_writev};

	sandbox = kind;
	if (kind == NO_USERFAULTFD || kind == NO_PTRACE)
		refuse_call(kind == NO_PTRACE ? SYS_ptrace : SYS_userfaultfd, EPERM);
	if (kind == NO_ATTACH)
		refuse_attach();
	for (size_t i = 0; kind == FATAL && i < sizeof(all) / sizeof(*all); i++)
		kill_for_call(all[i]);
}

bool can_hold_threads(void)
{
	return sandbox != NO_PTRACE && sandbox != FATAL;
}

bool can_test_pins(void)
{
	struct uffdio_api api = {.api = UFFD_API, .features = 1 << 16 /* UFFD_FEATURE_MOVE */};
	int fd = sandbox == FATAL ? -1 : (int)syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);
	bool works = fd >= 0 && ioctl(fd, UFFDIO_API, &api) == 0;

	close(fd);
	return works;
}

struct ibv_mr *register_here(void *start, size_t length)
{
	static struct ibv_pd *pd;

	if (!pd)
		pd = ibv_alloc_pd(open_device());
	return register_memory(pd, start, length, FULL_ACCESS);
}

void try_to_move(void *start, size_t length)
{
	assert_ok(ibv_dereg_mr(register_here(start, length)));
}

/* A thread that does not get a CPU in time makes the device leave the pages for now. */
static bool was_moved(void *start, size_t length)
{
	struct ibv_mr *mr = register_here(start, length);
	bool adopted = adopted_bytes(start, length) == length;

	assert_ok(ibv_dereg_mr(mr));
	return adopted;
}

void move_beside_threads(void *start, size_t length)
{
	if (can_hold_threads())
		wait_until(was_moved(start, length));
	else
		try_to_move(start, length);
}

static bool is_asleep(pid_t id)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/self/task/%d/stat", id);

	char *text = read_text(path);
	bool asleep = strstr(text, ") S ");

	free(text);
	return asleep;
}

void await_sleep(const _Atomic pid_t *id)
{
	wait_until(*id && is_asleep(*id));
}

void fork_and_exit(void)
{
	pid_t child = fork();
	int status;

	if (!child)
		_exit(0);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}
