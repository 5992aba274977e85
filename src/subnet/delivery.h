/* Carries a program's management datagram to whoever answers it. As on a wire, it may be lost. */
#pragma once

#include "subnet/agents.h"

/* Of a transfer between two programs. The subnet administrator's tables may be longer. */
#define AV_LONGEST_TRANSFER 4000

/* The other end: where a datagram goes, or where it came from. */
struct av_mad_address {
	union ibv_gid gid; /* if global */
	uint32_t qp;
	uint16_t lid;
	uint8_t service_level, global;
};

struct av_mad_arrival {
	struct av_mad_address source;
	av_agent_id agent;
	av_port_id port;
};

/* Runs on the engine, or within av_subnet_send. */
typedef void av_mad_receiver(const struct av_mad_arrival *arrival, const uint8_t *mad,
			     size_t length);

/* Joins the fabric. Returns 0 or an errno. */
int av_subnet_start(av_mad_receiver *receiver);
/* length is from AV_MAD_BYTES to AV_LONGEST_TRANSFER. Hold no lock. */
void av_subnet_send(const struct av_port *port, const struct av_mad_address *destination,
		    const uint8_t *mad, size_t length);
