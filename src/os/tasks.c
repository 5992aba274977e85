/* Reading /proc/self/task. */
#include "os/tasks.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/scratch.h"
#include "os/util.h"

#define OWN_PREFIX "(anyverbs"
#define MAX_WORKERS 2048

/* Fields of a stat file, and the flags PF_IO_WORKER and PF_USER_WORKER: see proc(5). */
enum {
	STATE_FIELD = 3,
	FLAGS_FIELD = 9,
	THREADS_FIELD = 20,
	WORKER_FLAGS = 0x10 | 0x4000,
};

struct task {
	long id;
	bool named_as_ours, dead, worker;
	int threads; /* of the process, with a dead main thread */
};

/* Id 0 stands for the main thread. Returns 0 or an errno. */
static int read_task(long id, struct task *task)
{
	char path[48] = "/proc/self/stat", text[512];

	if (id)
		(void)snprintf(path, sizeof(path), "/proc/self/task/%ld/stat", id);

	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return errno;

	ssize_t length = read(fd, text, sizeof(text) - 1);

	close(fd);
	text[AV_MAX(length, 0)] = '\0';

	const char *name = strchr(text, '('), *space = strrchr(text, ')');

	if (!name || !space)
		return ESRCH;
	*task = (struct task){.id = strtol(text, NULL, 10),
			      .named_as_ours = !strncmp(name, OWN_PREFIX, strlen(OWN_PREFIX))};
	for (int field = STATE_FIELD; (space = strchr(space + 1, ' ')); field++) {
		if (field == STATE_FIELD)
			task->dead = space[1] == 'Z';
		else if (field == FLAGS_FIELD)
			task->worker = strtoul(space, NULL, 10) & WORKER_FLAGS;
		else if (field == THREADS_FIELD)
			task->threads = (int)strtol(space, NULL, 10);
	}
	return 0;
}

static bool is_of_program(const struct task *task)
{
	return !task->dead && !task->worker && !task->named_as_ours;
}

/* Stops at the first thread of the program. Returns the number of workers. */
static unsigned list_workers(struct av_tasks *tasks, long workers[MAX_WORKERS])
{
	DIR *directory = opendir("/proc/self/task");
	unsigned count = 0;
	struct task task;

	if (!directory)
		return 0;
	for (const struct dirent *entry; !tasks->survivor && (entry = readdir(directory));) {
		long id = strtol(entry->d_name, NULL, 10);

		if (!id || read_task(id, &task))
			continue;
		if (is_of_program(&task))
			tasks->survivor = id;
		else if (task.worker && count < MAX_WORKERS)
			workers[count++] = id;
	}
	closedir(directory);
	return count;
}

/*
 * A listing can miss threads that come and go, so the answer rests on the kernel's count, which is
 * of one moment. A worker is taken off only if it is there both before and after.
 */
int av_tasks_count(struct av_tasks *tasks)
{
	struct task task = {0};

	if (tasks->survivor && !read_task(tasks->survivor, &task) && is_of_program(&task))
		return 0;
	tasks->survivor = 0;

	AV_SCRATCH(long, workers, MAX_WORKERS);
	unsigned worker_count = list_workers(tasks, workers);
	int error = read_task(0, &task);

	if (error || tasks->survivor || !task.dead)
		return -error;

	int living = task.threads - 1;

	for (unsigned i = 0; i < worker_count; i++)
		living -= !read_task(workers[i], &task) && task.worker;
	return living;
}
