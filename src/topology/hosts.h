/*
 * The hosts of a cluster, and their devices. Outside a cluster there is one host, number 0. A
 * cluster's ports follow from their numbers alone, so every process knows them all without asking.
 */
#pragma once

#include "os/cluster.h"
#include "topology/ports.h"

/* With a device's index. */
#define AV_CLUSTER_INTERFACE "eth%u"
#define AV_CLUSTER_PREFIX_LENGTH 16
/* Above the tunnel devices that some kernels put into every new network namespace. */
#define AV_CLUSTER_FIRST_IFINDEX 100

/* In host byte order. Each index has a subnet, in which the hosts count from 1. */
static inline uint32_t av_cluster_address(unsigned host, unsigned index)
{
	return 10U << 24 | index << 16 | (host + 1);
}

static inline bool av_in_cluster(void)
{
	return av_cluster()->hosts;
}

static inline unsigned av_host_count(void)
{
	return AV_MAX(av_cluster()->hosts, 1);
}

static inline unsigned av_own_host(void)
{
	return av_cluster()->host;
}

struct av_name_text av_host_name(unsigned host);
/* The number in a name such as host3 or mlx5_3, whether or not there is one so high; else -1. */
int av_parse_host(const char *name);
int av_parse_device(const char *name);

/* NULL past the last host, or past its last device. */
const struct av_device *av_host_device(unsigned host, unsigned index);
/* Of all hosts. Their ids count from 1 up to this. */
unsigned av_port_count(void);
/* The port of any host that has this GID or IP address. NULL outside a cluster. */
const struct av_port *av_cluster_port_at(const union ibv_gid *address);

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define av_each_device_of(d, h)                                   \
	for (const struct av_device *d = av_host_device(h, 0); d; \
	     d = av_host_device(h, d->index + 1))
/* NOLINTEND(bugprone-macro-parentheses) */
