/* Failures, and what the processes of a case have printed. */
#include <dlfcn.h>
#include <execinfo.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/launch.h"

#define MAX_FRAMES 12

static void print_stack(void)
{
	char program[32], offsets[MAX_FRAMES][24];
	char *arguments[MAX_FRAMES + 4] = {"addr2line", "-fipse", program};
	void *frames[MAX_FRAMES];
	int depth = backtrace(frames, MAX_FRAMES), count = 3;
	Dl_info self, frame;

	snprintf(program, sizeof(program), "/proc/%d/exe", getpid());
	dladdr((void *)print_stack, &self);
	for (int i = 1; i < depth; i++) {
		if (!dladdr(frames[i], &frame) || frame.dli_fbase != self.dli_fbase)
			continue;
		snprintf(offsets[i], sizeof(offsets[i]), "%tx",
			 (char *)frames[i] - (char *)self.dli_fbase - 1);
		arguments[count++] = offsets[i];
	}

	pid_t pid;
	dup2(STDERR_FILENO, STDOUT_FILENO);
	if (count > 3 &&
	    posix_spawnp(&pid, "addr2line", NULL, NULL, arguments, (char *[]){NULL}) == 0)
		waitpid(pid, NULL, 0);
}

void fail_with(const char *format, ...)
{
	char message[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	fprintf(stderr, "FAILED: %s\n", message);
	print_stack();
	_exit(1);
}

void skip_because(const char *reason)
{
	fprintf(stderr, "skipped: %s\n", reason);
	_exit(SKIPPED_STATUS);
}

const char *scratch_directory(void)
{
	const char *directory = getenv(SCRATCH_VARIABLE);

	if (!directory)
		fail_with("no case is running");
	return directory;
}

char *read_text(const char *path)
{
	FILE *file = fopen(path, "re");
	char *text = NULL;
	size_t capacity = 0;
	bool has_text = file && getdelim(&text, &capacity, '\0', file) > 0;

	if (file)
		fclose(file);
	if (has_text)
		return text;
	free(text);
	return strdup("");
}

const char *stderr_of(const struct peer *peer)
{
	static char *text;
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/stderr.%d", scratch_directory(),
		 peer ? peer->pid : getpid());
	free(text);
	text = read_text(path);
	return text;
}

void expect_stderr(const struct peer *peer, const char *text)
{
	for (struct wait wait = {0}; !strstr(stderr_of(peer), text);)
		keep_waiting(&wait, text);
}
