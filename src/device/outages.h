/* Acting, in this process, on what `anyverbs link` and `anyverbs host` do: see topology/links.h. */
#pragma once

#include "cause/cause.h"
#include "topology/ports.h"

/*
 * Takes the present state without raising events. Returns 0, or an errno after one line on stderr.
 */
int av_outages_start(void);
/* Raises the events of each change since the last call. Hold no lock. */
void av_outages_follow(void);
/* The handler runs after the device's contexts have failed, with no lock held. */
void av_on_device_removal(void (*handler)(const struct av_device *device));

/* From trouble.c, under av_device_lock. */
void av_announce_ports(struct av_device *device);
void av_fail_device_qps(const struct av_device *device, enum av_cause_code cause);
