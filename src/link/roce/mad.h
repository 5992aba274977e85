/*
 * QP 1: management datagrams to and from other hosts. All of it needs --net and av_device_start.
 *
 * Many processes share the address, so an arriving MAD goes to one of them:
 * - a REQ or SIDR_REQ to the process that listens for its service, or soon begins to;
 * - any other to the process that its recipient's id names (the remote communication id, or a
 *   SIDR_REP's request id): id % AV_MAX_MEMBERS must equal av_fabric_self() % AV_MAX_MEMBERS;
 * - a REJ or MRA whose recipient's id is 0 to every process that listens for anything;
 * - what is left to any one process, in turn, which should answer as for an unknown id or service.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

#include "wire/mad.h"

struct av_mad_path {
	union ibv_gid local, remote;
	uint8_t traffic_class;
};

/* Runs on the engine thread with no lock held, after the checks of ICRC, Q_Key and --allow. */
typedef void av_mad_receiver(const struct av_mad_path *path, const uint8_t mad[AV_MAD_BYTES]);

/* Allowed at any time, and kept across fork. Until then arriving MADs are dropped. */
void av_mad_serve(av_mad_receiver *receiver);

/* Unreliable. Any lock but a QP's may be held. Returns 0, or an errno such as ENETUNREACH. */
int av_mad_send(const struct av_mad_path *path, const uint8_t mad[AV_MAD_BYTES]);

/*
 * Sets the MAD that the port daemon sends if this process ends. *parting starts as NULL, and a mad
 * of NULL frees it. Any lock may be held.
 */
struct av_parting;
void av_mad_set_parting(struct av_parting **parting, const struct av_mad_path *path,
			const uint8_t *mad);

/*
 * Starts or stops listening for a service, on one address or with NULL on all. It is in effect on
 * return, and ends with the process. Any lock but a QP's may be held. Returns 0 or an errno.
 */
int av_mad_listen(uint64_t service_id, const union ibv_gid *address, bool listening);

/* Whether ICMP has lately said that nothing at this address has UDP port 4791 open. */
bool av_mad_refused(const union ibv_gid *remote);
