/* The network settings that Linux's rdma_cm follows. */
#pragma once

#include <stdbool.h>

struct av_cm_sysctls {
	unsigned first_port, port_count; /* net.ipv4.ip_local_port_range */
	bool ipv6_only;                  /* net.ipv6.bindv6only */
};

/* Under av_cm_lock. Linux's defaults stand in for what cannot be read. */
const struct av_cm_sysctls *av_cm_sysctls(void);
