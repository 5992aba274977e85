/* Describing devices from the settings. Private to topology/. */
#pragma once

#include "topology/ports.h"

/*
 * Fills in a zeroed device. Its port stands for the interface, or with NULL is simulated. Returns
 * 0, or an errno after one line on stderr.
 */
int av_describe_device(struct av_device *device, unsigned host, unsigned index,
		       const char *interface);
