/* Reads the files under /proc/PID/task. */
#include "memory/adopt/threads.h"

#include <fcntl.h>

#include "memory/kernel.h"

#define IDLE_WORKER "io_wq_worker"
#define BUSY UINT64_MAX

enum {
	STAT_BYTES = 256,
	/* Counted from the state, and PF_IO_WORKER and PF_USER_WORKER: see proc(5). */
	FLAGS_FIELD = 6,
	WORKER_FLAGS = 0x10 | 0x4000,
};

static void read_file(int directory, int id, const char *file, char *text, size_t size)
{
	char path[32] = "0123456789/", *name = path + 10;

	for (char *end = path + 11; *file; file++)
		*end++ = *file;
	for (; id; id /= 10)
		*--name = (char)('0' + id % 10);

	long fd = av_raw_call(SYS_openat, directory, name, O_RDONLY | O_CLOEXEC);
	long length = av_raw_call(SYS_read, fd, text, size - 1);

	av_raw_call(SYS_close, fd);
	text[AV_MAX(length, 0)] = '\0';
}

/* The stat file from the state on. The name before that may hold anything. */
static const char *read_state(int directory, int id, char text[STAT_BYTES])
{
	const char *state = "X";

	read_file(directory, id, "stat", text, STAT_BYTES);
	for (const char *at = text; *at; at++)
		if (av_starts_with(at, ") "))
			state = at + 2;
	return state;
}

char av_thread_state(int directory, int id)
{
	char text[STAT_BYTES];

	return *read_state(directory, id, text);
}

/* Each of glibc's threads has a list of robust futexes, which is quicker to ask for. */
bool av_is_kernel_worker(int directory, int id)
{
	uint64_t list = 0, size;
	char text[STAT_BYTES];

	av_raw_call(SYS_get_robust_list, id, &list, &size);
	if (list)
		return false;

	const char *field = read_state(directory, id, text);

	for (int spaces = 0; *field && spaces < FLAGS_FIELD; field++)
		spaces += *field == ' ';
	return av_parse_number(&field, 10) & WORKER_FLAGS;
}

struct census {
	int directory;
	uint64_t sleeps; /* of all workers so far, or BUSY */
};

static bool add_worker(int id, const char *name AV_UNUSED, void *argument)
{
	static char text[64 << 10];
	struct census *census = argument;

	if (!av_is_kernel_worker(census->directory, id))
		return true;
	read_file(census->directory, id, "wchan", text, sizeof(text));
	if (!av_starts_with(text, IDLE_WORKER) || text[sizeof(IDLE_WORKER) - 1]) {
		census->sleeps = BUSY;
		return false;
	}
	read_file(census->directory, id, "status", text, sizeof(text));
	census->sleeps += 1 + av_status_field(text, "\nvoluntary_ctxt_switches:");
	return true;
}

static uint64_t count_sleeps(int directory)
{
	struct census census = {directory, 0};

	return av_each_number_in(directory, add_worker, &census) ? census.sleeps : BUSY;
}

/* Only another worker can wake one now, and that one has slept again since, or is still awake. */
bool av_workers_are_idle(int directory)
{
	uint64_t sleeps = count_sleeps(directory);

	return sleeps != BUSY && count_sleeps(directory) == sleeps;
}
