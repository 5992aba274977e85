/*
 * This code stands in for one syscall instruction, so it may change no register but rax, rcx and
 * r11. It is built with general registers only, and calls nothing outside this file.
 */
#include "memory/adopt/finish.h"

AV_THREAD_LOCAL struct av_timed_wait av_timed_wait;

#if defined(__x86_64__)
#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <linux/major.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "memory/kernel.h"
#include "os/clock.h"

/* The outcome of one more call, and whether another hold has interrupted that. */
struct step {
	long result, held;
};

struct step av_step(const struct av_system_call *call) __attribute__((visibility("hidden")));
long av_finish_call(const struct av_system_call *first) __attribute__((visibility("hidden")));

__asm__(".pushsection .text\n"
	".globl av_step, av_step_returned, av_step_signalled, av_finish_signalled\n"
	".type av_step, @function\n"
	"av_step: .cfi_startproc\n"
	"	mov (%rdi), %rax; mov 16(%rdi), %rsi; mov 24(%rdi), %rdx; mov 32(%rdi), %r10\n"
	"	mov 40(%rdi), %r8; mov 48(%rdi), %r9; mov 8(%rdi), %rdi\n"
	"	syscall\n"
	"av_step_returned: xor %edx, %edx; ret\n"
	"	jmp 1f\n"
	"av_step_signalled: mov %rcx, %rax; xor %edx, %edx; ret\n"
	"1:	mov %rcx, %rax; mov $1, %edx; ret\n"
	"	.cfi_endproc\n"
	".size av_step, . - av_step\n"

	/* The return address is in rcx, and the result so far in r11. The red zone is skipped. */
	".type av_finish_entry, @function\n"
	"av_finish_entry: .cfi_startproc; .cfi_def_cfa_offset 0; .cfi_register %rip, %rcx\n"
	"	jmp 2f\n"
	"av_finish_signalled: mov %r11, %rax; jmp *%rcx\n"
	"2:	lea -128(%rsp), %rsp; .cfi_def_cfa_offset 128\n"
	"	push %rcx; .cfi_def_cfa_offset 136; .cfi_offset %rip, -136\n"
	"	pushf; .cfi_def_cfa_offset 144\n"
	"	push %rbp; .cfi_def_cfa_offset 152; .cfi_offset %rbp, -152\n"
	"	mov %rsp, %rbp; .cfi_def_cfa_register %rbp\n"
	"	push %r11; push %r9; push %r8; push %r10; push %rdx; push %rsi; push %rdi; push %rax\n"
	"	mov %rsp, %rdi; and $-16, %rsp; cld\n"
	"	call av_finish_call\n"
	"	lea -56(%rbp), %rsp; pop %rdi; pop %rsi; pop %rdx; pop %r10; pop %r8; pop %r9\n"
	"	leave; .cfi_def_cfa %rsp, 144; .cfi_restore %rbp\n"
	"	popf; .cfi_def_cfa_offset 136\n"
	"	pop %rcx; .cfi_def_cfa_offset 128; .cfi_register %rip, %rcx\n"
	"	lea 128(%rsp), %rsp; .cfi_def_cfa_offset 0\n"
	"	jmp *%rcx\n"
	"	.cfi_endproc\n"
	".size av_finish_entry, . - av_finish_entry\n"
	".popsection");

enum {
	FD,
	NO_ARGUMENT = 0,
	KNOWN_RING_FLAGS = IORING_ENTER_GETEVENTS | IORING_ENTER_SQ_WAKEUP | IORING_ENTER_SQ_WAIT |
			   IORING_ENTER_EXT_ARG | IORING_ENTER_REGISTERED_RING
};

static const struct kind {
	int number;
	enum {
		WAIT,
		CONNECTION,
		BUFFER,  /* fd, buffer, length */
		VECTOR,  /* fd, iovecs, count */
		MESSAGE, /* fd, msghdr */
		MESSAGES,
		RANDOM,
		FILE_PART
	} shape;
	bool writes;
	int argument; /* the timeout of a wait, or the MSG_ flags of a transfer */
} kinds[] = {
	{SYS_epoll_wait, WAIT, false, 3},
	{SYS_epoll_pwait, WAIT, false, 3},
	{SYS_epoll_pwait2, WAIT, false, 3},
	{SYS_rt_sigtimedwait, WAIT, false, 2},
	{SYS_semtimedop, WAIT, false, 3},
	{SYS_io_getevents, WAIT, false, 4},
	{SYS_io_uring_enter, WAIT, false, 4},
	{SYS_accept, CONNECTION, false, NO_ARGUMENT},
	{SYS_accept4, CONNECTION, false, NO_ARGUMENT},
	{SYS_connect, CONNECTION, true, NO_ARGUMENT},
	{SYS_read, BUFFER, false, NO_ARGUMENT},
	{SYS_write, BUFFER, true, NO_ARGUMENT},
	{SYS_recvfrom, BUFFER, false, 3},
	{SYS_sendto, BUFFER, true, 3},
	{SYS_readv, VECTOR, false, NO_ARGUMENT},
	{SYS_writev, VECTOR, true, NO_ARGUMENT},
	{SYS_recvmsg, MESSAGE, false, 2},
	{SYS_sendmsg, MESSAGE, true, 2},
	{SYS_recvmmsg, MESSAGES, false, 3},
	{SYS_sendmmsg, MESSAGES, true, 3},
	{SYS_getrandom, RANDOM, false, NO_ARGUMENT},
	{SYS_sendfile, FILE_PART, true, NO_ARGUMENT},
};

static const struct kind *kind_of(const struct av_system_call *call)
{
	for (const struct kind *kind = kinds; kind < kinds + AV_COUNT(kinds); kind++)
		if (kind->number == call->number)
			return kind;
	return NULL;
}

static bool counts_milliseconds(const struct av_system_call *call)
{
	return call->number == SYS_epoll_wait || call->number == SYS_epoll_pwait;
}

bool av_has_timeout(const struct av_system_call *call)
{
	const struct kind *kind = kind_of(call);

	if (!kind || kind->shape != WAIT)
		return false;
	if (call->number == SYS_io_uring_enter)
		return call->arguments[3] & IORING_ENTER_EXT_ARG;
	return counts_milliseconds(call) ? (int)call->arguments[kind->argument] >= 0
					 : call->arguments[kind->argument] != 0;
}

bool av_needs_finishing(const struct av_system_call *call)
{
	const struct kind *kind = kind_of(call);
	const long *arguments = call->arguments;

	if (!kind || call->result == -EINTR)
		return kind && (kind->shape != WAIT || av_has_timeout(call));
	/* It waits only if it has submitted all, and then reports no interruption. */
	if (call->number == SYS_io_uring_enter)
		return arguments[3] & IORING_ENTER_GETEVENTS && (unsigned)arguments[2] &&
		       call->result == (unsigned)arguments[1];
	if (call->number == SYS_io_getevents)
		return call->result && call->result < arguments[1];
	return call->result && kind->shape != WAIT && kind->shape != CONNECTION &&
	       (kind->shape != BUFFER || call->result < arguments[2]);
}

static uint64_t nanoseconds(int64_t seconds, int64_t rest)
{
	return (uint64_t)AV_MIN(seconds, (int64_t)INT32_MAX) * AV_SECOND + (uint64_t)rest;
}

static uint64_t time_until(uint64_t deadline)
{
	uint64_t now = av_raw_now();

	return deadline > now ? deadline - now : 0;
}

/* The argument that holds the wait's relative timeout, or NULL. */
static long *find_timeout(struct av_system_call *call, struct io_uring_getevents_arg *options)
{
	long *argument = &call->arguments[kind_of(call)->argument];

	if (!av_has_timeout(call))
		return NULL;
	if (call->number != SYS_io_uring_enter)
		return argument;
	if ((unsigned)call->arguments[3] & ~(unsigned)KNOWN_RING_FLAGS)
		return NULL;
	*options = *(const struct io_uring_getevents_arg *)av_pointer((uint64_t)*argument);
	*argument = (long)options;
	return options->ts ? (long *)&options->ts : NULL;
}

static uint64_t deadline_of(const struct av_system_call *call, long timeout)
{
	const struct timespec *span = av_pointer((uint64_t)timeout);
	long key = counts_milliseconds(call) ? (int)timeout : timeout;
	uint64_t began = av_timed_wait.timeout == key ? av_timed_wait.began : av_raw_now();

	return began + (counts_milliseconds(call) ? (uint64_t)key * AV_MILLISECOND
						  : nanoseconds(span->tv_sec, span->tv_nsec));
}

static long finish_wait(struct av_system_call call)
{
	struct io_uring_getevents_arg options;
	long *timeout = find_timeout(&call, &options), done = 0;
	uint64_t deadline = timeout ? deadline_of(&call, *timeout) : AV_NEVER;
	struct step step = {call.result, true};
	struct timespec left;

	for (; step.held && (step.result == -EINTR || av_needs_finishing(&call));
	     call.result = step.result) {
		long got = AV_MAX(step.result, 0);

		done += got;
		call.arguments[1] -= got;
		if (call.number == SYS_io_getevents) {
			call.arguments[2] -= got;
			call.arguments[3] += got * (long)sizeof(struct io_event);
		}
		left = av_timespec(time_until(deadline));
		if (timeout && counts_milliseconds(&call))
			*timeout = left.tv_sec * 1000 + (left.tv_nsec + 999999) / 1000000;
		else if (timeout)
			*timeout = (long)&left;
		step = av_step(&call);
	}
	return done ? done + AV_MAX(step.result, 0) : step.result;
}

static int socket_option(long fd, int name)
{
	socklen_t size = sizeof(int);
	int value = 0;

	av_raw_call(SYS_getsockopt, fd, SOL_SOCKET, name, &value, &size);
	return value;
}

struct transfer {
	const struct kind *kind;
	long fd, flags;
	uint64_t deadline; /* 0 until it is needed */
};

/* Returns 0 if the call can be made again, or its result. */
static long await_socket(struct transfer *transfer)
{
	struct pollfd ready = {(int)transfer->fd, transfer->kind->writes ? POLLOUT : POLLIN, 0};
	struct timeval timeout = {0, 0};
	socklen_t size = sizeof(timeout);

	av_raw_call(SYS_getsockopt, transfer->fd, SOL_SOCKET,
		    transfer->kind->writes ? SO_SNDTIMEO : SO_RCVTIMEO, &timeout, &size);
	if (!timeout.tv_sec && !timeout.tv_usec)
		return 0;
	if (!transfer->deadline)
		transfer->deadline =
			av_raw_now() + nanoseconds(timeout.tv_sec, timeout.tv_usec * 1000);

	struct timespec left = av_timespec(time_until(transfer->deadline));
	long count = left.tv_sec || left.tv_nsec ? av_raw_call(SYS_ppoll, &ready, 1, &left) : 0;

	if (count)
		return AV_MIN(count, 0);
	return transfer->kind->number == SYS_connect &&
			       socket_option(transfer->fd, SO_DOMAIN) != AF_UNIX
		       ? -EINPROGRESS
		       : -EAGAIN;
}

/* Repeats a call for as long as holds interrupt it before it has done anything. */
static struct step persist(struct transfer *transfer, const struct av_system_call *call,
			   struct step step)
{
	while (step.held && step.result == -EINTR) {
		long result = await_socket(transfer);

		step = result ? (struct step){result, false} : av_step(call);
	}
	return step;
}

/* Whether the call returns early only for a signal, an error or a timeout. */
static bool waits_for_all(const struct transfer *transfer)
{
	struct stat status;

	if (transfer->kind->shape == RANDOM)
		return true;
	status.st_mode = 0;
	status.st_rdev = 0;
	if (transfer->flags & (MSG_DONTWAIT | MSG_ZEROCOPY | MSG_WAITFORONE) ||
	    av_raw_call(SYS_fcntl, transfer->fd, F_GETFL) & O_NONBLOCK ||
	    av_raw_call(SYS_fstat, transfer->fd, &status))
		return false;
	if (transfer->kind->writes || transfer->kind->shape == MESSAGES)
		return !S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode);
	if (S_ISCHR(status.st_mode)) /* /dev/zero, /dev/random and /dev/urandom */
		return status.st_rdev >> 8 == MEM_MAJOR && (status.st_rdev & 0xff) <= 9;
	return transfer->flags & MSG_WAITALL && socket_option(transfer->fd, SO_TYPE) == SOCK_STREAM;
}

/* Goes on with a call whose arguments include a place and a count. False if it ends early. */
static bool do_rest(struct transfer *transfer, struct av_system_call call, long *total)
{
	int shape = transfer->kind->shape;
	long *count = &call.arguments[shape == RANDOM ? 1 : shape == FILE_PART ? 3 : 2];

	for (struct step step = {call.result, true};;) {
		*count -= step.result;
		if (shape != FILE_PART)
			count[-1] += step.result *
				     (shape == MESSAGES ? (long)sizeof(struct mmsghdr) : 1);
		if (*count <= 0 || !step.held)
			return *count <= 0;
		/* recvmmsg leaves its interruption behind as the socket's error. */
		if (call.number == SYS_recvmmsg)
			socket_option(transfer->fd, SO_ERROR);
		step = persist(transfer, &call, av_step(&call));
		if (step.result <= 0)
			return false;
		*total += step.result;
	}
}

static long finish_vector(struct transfer *transfer, const struct iovec *parts, size_t count,
			  long total)
{
	bool writes = transfer->kind->writes;
	long plain = writes ? SYS_write : SYS_read, with_flags = writes ? SYS_sendto : SYS_recvfrom;
	size_t skip = (size_t)total;

	for (const struct iovec *part = parts; part < parts + count; part++) {
		struct av_system_call call = {transfer->kind->argument ? with_flags : plain,
					      {transfer->fd, (long)part->iov_base,
					       (long)part->iov_len,
					       transfer->flags & ~(long)MSG_FASTOPEN, 0, 0},
					      (long)AV_MIN(skip, part->iov_len)};

		skip -= (size_t)call.result;
		if (!do_rest(transfer, call, &total))
			break;
	}
	return total;
}

long av_finish_call(const struct av_system_call *first)
{
	const struct kind *kind = kind_of(first);
	struct av_system_call call = *first;

	if (kind->shape == WAIT)
		return finish_wait(call);

	struct transfer transfer = {kind, (int)call.arguments[FD],
				    kind->argument ? (int)call.arguments[kind->argument] : 0, 0};
	struct step step = persist(&transfer, &call, (struct step){call.result, true});
	const struct msghdr *message = av_pointer((uint64_t)call.arguments[1]);
	struct iovec buffer = {av_pointer((uint64_t)call.arguments[1]), (size_t)call.arguments[2]};
	long total = call.result = step.result;

	if (!step.held || !av_needs_finishing(&call) || !waits_for_all(&transfer))
		return total;
	if (transfer.flags & MSG_PEEK) {
		while (kind->shape == BUFFER && step.held && step.result > 0 &&
		       step.result < call.arguments[2])
			step = av_step(&call);
		return AV_MAX(total, step.result);
	}
	if (kind->shape == BUFFER)
		return finish_vector(&transfer, &buffer, 1, total);
	if (kind->shape == VECTOR)
		return finish_vector(&transfer, buffer.iov_base, (unsigned)buffer.iov_len, total);
	/* Ancillary data that has been received ends the call by itself. */
	if (kind->shape == MESSAGE)
		return kind->writes || !message->msg_controllen
			       ? finish_vector(&transfer, message->msg_iov, message->msg_iovlen,
					       total)
			       : total;
	if (kind->shape == MESSAGES)
		call.arguments[2] = (unsigned)call.arguments[2];
	if (call.number != SYS_sendmmsg || socket_option(transfer.fd, SO_TYPE) != SOCK_STREAM)
		do_rest(&transfer, call, &total);
	return total;
}
#endif
