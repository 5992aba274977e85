#include "common.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "os/clock.h"

double seconds(void)
{
	return (double)av_now() / AV_SECOND;
}

void must(bool condition, const char *what)
{
	if (!condition) {
		perror(what);
		exit(EXIT_FAILURE);
	}
}

void *pages(size_t size, int visibility)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, visibility | MAP_ANONYMOUS, -1, 0);

	must(memory != MAP_FAILED, "mmap");
	return memset(memory, 1, size);
}

void pin(int which)
{
	cpu_set_t allowed, chosen;

	CPU_ZERO(&chosen);
	must(!sched_getaffinity(0, sizeof(allowed), &allowed), "sched_getaffinity");
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &allowed) && !which--)
			CPU_SET(cpu, &chosen);
	sched_setaffinity(0, sizeof(chosen), &chosen);
}
