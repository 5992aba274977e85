/*
 * This process's place in `anyverbs cluster`. It comes from a file that each host has mounted,
 * since launchers such as mpiexec copy one host's environment to all.
 */
#pragma once

#define AV_MAX_HOSTS 256

/* It exists only inside a cluster. */
#define AV_CLUSTER_DIRECTORY "/dev/anyverbs"
/* Holds the three numbers of struct av_cluster, parted by spaces. */
#define AV_CLUSTER_PLACE AV_CLUSTER_DIRECTORY "/place"
/* With a host's number: the tree that is mounted under its /sys and /dev. */
#define AV_CLUSTER_HOST_TREE AV_CLUSTER_DIRECTORY "/host%u"

/* All zero outside a cluster. */
struct av_cluster {
	unsigned host, hosts, devices;
};

/* Reads the file on the first call. */
const struct av_cluster *av_cluster(void);
