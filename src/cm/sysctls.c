/* The network settings that Linux's rdma_cm follows. */
#include "cm/sysctls.h"

#include <stdlib.h>

#include "memory/kernel.h"
#include "os/clock.h"

/* Reading them takes a large part of the time of a whole connection. */
#define KEPT_FOR (100 * AV_MILLISECOND)

static struct av_cm_sysctls read_sysctls(void)
{
	struct av_cm_sysctls values = {.first_port = 32768, .port_count = 28232};
	char text[32], *rest;

	if (av_read_small_file("/proc/sys/net/ipv4/ip_local_port_range", text, sizeof(text))) {
		unsigned long first = strtoul(text, &rest, 10), last = strtoul(rest, NULL, 10);

		if (first && first <= last && last <= UINT16_MAX) {
			values.first_port = (unsigned)first;
			values.port_count = (unsigned)(last - first + 1);
		}
	}
	values.ipv6_only =
		av_read_small_file("/proc/sys/net/ipv6/bindv6only", text, sizeof(text)) &&
		text[0] == '1';
	return values;
}

const struct av_cm_sysctls *av_cm_sysctls(void)
{
	static struct av_cm_sysctls values;
	static uint64_t valid_until;
	uint64_t now = av_now();

	if (now >= valid_until) {
		values = read_sysctls();
		valid_until = now + KEPT_FOR;
	}
	return &values;
}
