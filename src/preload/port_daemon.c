/*
 * Under --net, the port daemon must run before the program does, because a program may forbid
 * itself to start processes, as QEMU's sandbox does. `anyverbs run` starts it too, but under
 * `anyverbs env` no launcher precedes the program.
 */
#include <errno.h>
#include <stdlib.h>

#include "link/roce/udp/launch.h"

/* av_settings would fix the settings now, and a program may still change its environment. */
__attribute__((constructor)) static void hold_port_daemon(void)
{
	const char *interface = getenv("ANYVERBS_NET");
	int saved = errno;

	if (interface && *interface)
		av_daemon_hold(interface, NULL);
	errno = saved;
}
