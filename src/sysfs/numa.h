/* Which of the machine's CPUs are near a device. Private to sysfs/. */
#pragma once

struct av_locality {
	int node;        /* -1 if the kernel knows of none */
	char mask[2400]; /* as in local_cpus, for up to 8,192 CPUs */
	char list[1024]; /* as in local_cpulist */
};

/* Devices are spread evenly, in order, over the NUMA nodes that have CPUs. */
void av_locate_device(unsigned index, unsigned count, struct av_locality *locality);
