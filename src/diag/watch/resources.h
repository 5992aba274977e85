/* The objects of a host's processes, as Linux tracks them for `rdma resource`. */
#pragma once

#include <stdio.h>
#include <sys/socket.h>

#include "os/util.h"

enum av_resource_kind {
	AV_RESOURCE_PD,
	AV_RESOURCE_CQ,
	AV_RESOURCE_QP,
	AV_RESOURCE_CM_ID,
	AV_RESOURCE_MR,
	AV_RESOURCE_CONTEXT,
	AV_RESOURCE_SRQ,
	AV_RESOURCE_KINDS
};

/* It crosses between processes. What a kind does not have is zero. */
struct av_resource {
	uint32_t kind, device, port, pid;
	uint32_t id, context, pd, cq; /* unique on the host; a QP's id is its number */
	uint32_t type, state, users;
	uint32_t qp, dest_qp, send_psn, receive_psn;
	uint32_t lkey, rkey, port_space;
	uint64_t size, address;
	uint8_t source[48], destination[48]; /* socket addresses */
};

/* Makes a number that is unique in this process unique on the host. */
uint32_t av_resource_id(uint32_t number);
/* rdma_cm sets this, to write a struct av_resource for each of its ids. */
extern void (*_Atomic av_describe_cm_ids)(FILE *out);
/* Writes those of this process. Hold no lock. */
void av_describe_resources(FILE *out);

/*
 * Those of all processes of this host that answer, for the caller to free. Returns 0 or an errno.
 */
int av_resources_take(struct av_resource **resources, size_t *count);
