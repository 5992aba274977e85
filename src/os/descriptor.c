/* Marked descriptors. The calls are raw, because UCX and our shim hook libc. */
#include "os/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/util.h"

#define HIGH_NUMBER 512
#define TRUST (50 * AV_MICROSECOND)

/* The mark is the F_SETSIG number: every open file has one, and without O_ASYNC it does nothing. */
enum {
	FIRST_MARK = 41
};

/* Each number that one of our sockets has had. Linux gives out none above this by default. */
#define NUMBERS (1 << 20)
#define WORD_BITS 64
static _Atomic uint64_t socket_numbers[NUMBERS / WORD_BITS];
static _Atomic int socket_words;

static void note_socket(int fd)
{
	if (fd < 0 || fd >= NUMBERS)
		return;
	socket_numbers[fd / WORD_BITS] |= UINT64_C(1) << fd % WORD_BITS;
	for (int words = socket_words; words <= fd / WORD_BITS;)
		atomic_compare_exchange_weak(&socket_words, &words, fd / WORD_BITS + 1);
}

static bool is_marked_as_socket(int fd)
{
	return syscall(SYS_fcntl, fd, F_GETSIG, 0) == FIRST_MARK + AV_FD_SOCKET;
}

void av_descriptor_drop_sockets(void)
{
	int saved = errno;

	for (int word = 0; word < socket_words; word++) {
		for (uint64_t bits = atomic_exchange(&socket_numbers[word], 0); bits;
		     bits &= bits - 1) {
			int fd = word * WORD_BITS + __builtin_ctzll(bits);

			if (is_marked_as_socket(fd))
				av_close(fd);
		}
	}
	errno = saved;
}

void av_close(int fd)
{
	int saved = errno;

	if (fd >= 0)
		syscall(SYS_close, fd);
	errno = saved;
}

int av_descriptor_claim(int fd, enum av_descriptor_kind kind)
{
	if (fd >= 0 && fd <= STDERR_FILENO) {
		int low = fd;

		fd = fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
		av_close(low);
	}
	if (kind == AV_FD_SOCKET)
		note_socket(fd);
	if (fd >= 0)
		syscall(SYS_fcntl, fd, F_SETSIG, FIRST_MARK + kind);
	return fd;
}

bool av_descriptor_is_ours(int fd, enum av_descriptor_kind kind)
{
	int saved = errno;
	long mark = fd < 0 ? 0 : syscall(SYS_fcntl, fd, F_GETSIG, 0);
	bool ours = mark < 0 ? errno != EBADF : mark == FIRST_MARK + kind;

	errno = saved;
	return ours;
}

int av_descriptor_move_high(int fd)
{
	long high = fd < 0 ? -1 : syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, HIGH_NUMBER);

	if (high < 0)
		return fd;
	if (is_marked_as_socket((int)high))
		note_socket((int)high);
	av_close(fd);
	return (int)high;
}

bool av_descriptor_is_trusted(int fd, enum av_descriptor_kind kind, _Atomic uint64_t *until)
{
	uint64_t now = av_now();

	if (fd >= HIGH_NUMBER && now < av_load(until))
		return true;
	bool ours = av_descriptor_is_ours(fd, kind);

	av_store(until, ours ? now + TRUST : 0);
	return ours;
}

void av_descriptor_drop(int *fd, enum av_descriptor_kind kind)
{
	if (av_descriptor_is_ours(*fd, kind))
		av_close(*fd);
	*fd = -1;
}
