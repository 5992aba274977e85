/* The bandwidth into one host from HOSTS others on a bridge, each with 256 QPs. */
#include "roce/incast.h"

#include <stdio.h>
#include <stdlib.h>

static unsigned setting(const char *name, unsigned otherwise)
{
	const char *text = getenv(name);

	return text ? (unsigned)strtoul(text, NULL, 10) : otherwise;
}

TEST(incast)
{
	struct incast incast = {.hosts = setting("HOSTS", INCAST_MAX_HOSTS),
				.qps = INCAST_MAX_QPS,
				.opcode = IBV_WR_RDMA_WRITE,
				.milliseconds = 3000,
				.rmem_max = (int)setting("RMEM_MAX", 0),
				.spin = setting("SPIN", 0)};

	assert_in_range(incast.hosts, 1, INCAST_MAX_HOSTS);
	printf("value %g\n", run_incast(incast) / 1e9);
	fflush(stdout);
}
