/* Many hosts on one bridge, each with many RC QPs to the host of the calling process. */
#pragma once

#include "support/endpoint.h"

#define INCAST_MAX_HOSTS 16
#define INCAST_MAX_QPS 256

struct incast {
	unsigned hosts, qps; /* qps for each host */
	enum ibv_wr_opcode
		opcode; /* the hosts WRITE to the caller, or the caller READs from them */
	unsigned milliseconds;
	int rmem_max; /* if not 0, each socket's buffer is as under this net.core.rmem_max */
	bool spin;    /* requesters poll without pause, where otherwise they wait for events */
};

/* Keeps 64 KiB requests posted on every QP, at timeout 14. All must succeed. Gives bytes a second.
 */
double run_incast(struct incast incast);

/* Sets the buffer of this process's socket on port 4791, as net.core.rmem_max would limit it. */
void limit_receive_buffer(int rmem_max);
