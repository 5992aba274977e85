/*
 * What `anyverbs link` and `anyverbs host` have done, in a table that lasts as long as the fabric's
 * directory. It can be read without joining, at the cost of some system calls.
 */
#pragma once

#include "cause/cause.h"
#include "topology/hosts.h"

/* The counts let a process that was stopped learn what it has missed. They wrap. */
struct av_link_state {
	_Alignas(8) uint16_t downs[AV_MAX_PORTS];
	uint16_t removals;
	uint8_t down; /* a bit for each port */
	bool removed;
};

struct av_host_state {
	_Alignas(4) uint16_t crashes;
	bool crashed, isolated;
};

/* Maps the table: after joining the fabric, and again after fork. Returns 0 or an errno. */
int av_links_start(void);

struct av_link_state av_link_state(unsigned host, unsigned index);
struct av_host_state av_host_state(unsigned host);
/* Rises with each change. While it is 0, everything works. */
uint32_t av_link_changes(void);

/*
 * These need av_links_start, and only one process at a time may call them: the one that has the
 * descriptor from av_links_lock, which is -1 with errno.
 */
int av_links_lock(void);
void av_set_link_state(unsigned host, unsigned index, struct av_link_state state);
void av_set_host_state(unsigned host, struct av_host_state state);

/* For a port or a device of any host. These ignore what --fault has done in one process. */
bool av_link_is_up(const struct av_port *port);
bool av_device_is_removed(const struct av_device *device);
/* The number by which the kernel would know the device. One that returns gets a new number. */
int av_device_kernel_index(const struct av_device *device);

/* Whether packets pass between two ports. Either may be NULL, for one outside the fabric. */
bool av_path_check(const struct av_port *from, const struct av_port *to, struct av_cause *cause);

static inline bool av_path_is_open(const struct av_port *from, const struct av_port *to)
{
	struct av_cause ignored;

	return av_path_check(from, to, &ignored);
}
