/* The part of --fault that impairs the packets which this process sends to other hosts. */
#pragma once

#include <stdint.h>

/* Each is the share of the packets, from 0 to 1. */
struct av_wire_faults {
	double loss, duplicate, reorder, corrupt;
	uint64_t seed;
};

/* NULL unless --fault names one of them. Valid once the device has started. */
const struct av_wire_faults *av_wire_faults(void);
