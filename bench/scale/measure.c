/* Clocks, memory and the busy loop of the scale benchmarks. */
#include "measure.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#define BATCH 16

size_t scale(void)
{
	const char *text = getenv("SCALE");

	if (!text)
		fail_with("set SCALE");
	return strtoull(text, NULL, 10);
}

double seconds_on(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

double seconds(void)
{
	return seconds_on(CLOCK_MONOTONIC);
}

static uint64_t read_kibibytes(const char *path, const char *format)
{
	FILE *file = fopen(path, "r");
	unsigned long long value = 0;
	char line[256];

	assert_non_null(file);
	while (fgets(line, sizeof(line), file) && sscanf(line, format, &value) != 1)
		;
	fclose(file);
	return value << 10;
}

uint64_t memory_bytes(void)
{
	return read_kibibytes("/proc/self/smaps_rollup", "Pss: %llu") +
	       read_kibibytes("/proc/self/status", "VmPTE: %llu");
}

void pin_to(unsigned nth_cpu)
{
	cpu_set_t allowed, chosen;

	assert_ok(sched_getaffinity(0, sizeof(allowed), &allowed));
	nth_cpu %= CPU_COUNT(&allowed);
	CPU_ZERO(&chosen);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &allowed) && nth_cpu-- == 0)
			CPU_SET(cpu, &chosen);
	assert_ok(sched_setaffinity(0, sizeof(chosen), &chosen));
}

void print_figure(const char *name, double value)
{
	printf("%s %g\n", name, value);
	fflush(stdout);
}

void spin_for_completions(struct ibv_cq *cq, int count)
{
	struct ibv_wc completions[BATCH];

	while (count > 0) {
		int polled = ibv_poll_cq(cq, count < BATCH ? count : BATCH, completions);

		if (polled < 0 || (polled && completions[polled - 1].status != IBV_WC_SUCCESS))
			fail_with("a request failed");
		count -= polled;
	}
}

double write_rate(const struct endpoint *e, unsigned writes)
{
	struct ibv_send_wr request, *bad;
	struct ibv_sge entry;

	build_request(e, REQUEST(e, IBV_WR_RDMA_WRITE), &request, &entry);
	double start = seconds();
	for (unsigned done = 0; done < writes; done += BATCH) {
		for (int i = 0; i < BATCH; i++)
			if (ibv_post_send(e->qp, &request, &bad))
				fail_with("cannot post");
		spin_for_completions(e->send_cq, BATCH);
	}
	return writes / (seconds() - start) * 1e-6;
}
