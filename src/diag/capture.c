/*
 * Writes pcap records. Each is one appending write, so the records of several processes never mix.
 */
#include "diag/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "os/kept.h"
#include "os/say.h"
#include "os/settings.h"

#define NANOSECOND_PCAP 0xa1b23c4dU
#define LINKTYPE_RAW_IP 101

static const struct file_header {
	uint32_t magic;
	uint16_t major, minor;
	uint32_t reserved[2], snapshot_length, link_type;
} file_header = {NANOSECOND_PCAP, 2, 4, {0, 0}, UINT16_MAX, LINKTYPE_RAW_IP};

struct record_header {
	uint32_t seconds, nanoseconds, captured_length, length;
};

static _Atomic int capture_fd = -1;
static struct stat identity;
static int start_error;

/* Not flock: processes that have dropped root may share one open file. */
static int set_lock(int fd, short type)
{
	return fcntl(fd, F_SETLKW, &(struct flock){.l_type = type});
}

/* Returns NULL, or what is wrong. */
static const char *prepare_file(int fd)
{
	struct file_header found;

	if (fd < 0 || set_lock(fd, F_WRLCK) || fstat(fd, &identity))
		return strerror(errno);
	if (!identity.st_size) {
		if (write(fd, &file_header, sizeof(file_header)) != sizeof(file_header))
			return strerror(errno);
	} else if (pread(fd, &found, sizeof(found), 0) != sizeof(found) ||
		   memcmp(&found, &file_header, sizeof(found)) != 0) {
		return "it holds something other than a capture by anyverbs; name another file";
	}
	set_lock(fd, F_UNLCK);
	return NULL;
}

static void open_file(void)
{
	const char *path = av_settings()->pcap, *problem;
	int fd;

	if (!path)
		return;
	fd = av_open_kept(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	problem = prepare_file(fd);
	if (!problem) {
		av_release(&capture_fd, fd);
		return;
	}
	av_say(AV_ERROR, "--pcap %s: %s", path, problem);
	start_error = EINVAL;
	if (fd >= 0)
		close(fd);
}

int av_capture_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, open_file);
	return start_error;
}

bool av_capturing(void)
{
	return av_load(&capture_fd) >= 0;
}

static void give_up(const char *why)
{
	if (atomic_exchange(&capture_fd, -1) >= 0)
		av_say(AV_WARNING, "--pcap %s: the capture ends here: %s", av_settings()->pcap,
		       why);
}

/* The program may have closed our descriptor, and opened a file of its own under that number. */
static bool is_capture_file(int fd)
{
	struct stat now;

	return !fstat(fd, &now) && now.st_dev == identity.st_dev && now.st_ino == identity.st_ino;
}

void av_capture_packet(const struct av_envelope *envelope, const struct iovec *pieces,
		       unsigned count)
{
	uint8_t headers[AV_MAX_ENVELOPE_BYTES];
	struct record_header record;
	struct iovec parts[2 + AV_CAPTURE_MAX_PIECES] = {{&record, sizeof(record)}, {headers, 0}};
	int fd = av_acquire(&capture_fd);
	struct timespec now;
	size_t length = 0;
	ssize_t written;

	if (fd < 0)
		return;
	if (!is_capture_file(fd)) {
		give_up("the program closed its descriptor");
		return;
	}
	for (unsigned i = 0; i < count; i++) {
		parts[2 + i] = pieces[i];
		length += pieces[i].iov_len;
	}
	parts[1].iov_len = av_envelope_write(envelope, length, headers);
	length += parts[1].iov_len;
	clock_gettime(CLOCK_REALTIME, &now);
	record = (struct record_header){(uint32_t)now.tv_sec, (uint32_t)now.tv_nsec,
					(uint32_t)length, (uint32_t)length};
	written = writev(fd, parts, (int)(2 + count));
	if (written != (ssize_t)(sizeof(record) + length))
		give_up(strerror(written < 0 ? errno : ENOSPC));
}
