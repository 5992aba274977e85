/*
 * Dynamically connected transport. A DCI is an RC requester that connects anew whenever a request
 * names another target: its route and dest_qp_num are those of the request that runs.
 */
#pragma once

#include <string.h>

#include "device/link.h"

struct av_dc_address {
	struct ibv_ah *ah;
	uint64_t key;
	uint32_t number;
};

/* It lies where a bind has its arguments, since a bind has no target. */
_Static_assert(sizeof(struct av_dc_address) <= sizeof(((struct ibv_send_wr *)0)->bind_mw), "fits");

static inline struct av_dc_address av_wr_dc_address(const struct ibv_send_wr *wr)
{
	struct av_dc_address address;

	memcpy(&address, &wr->bind_mw, sizeof(address));
	return address;
}

static inline void av_wr_set_dc_address(struct ibv_send_wr *wr, struct av_dc_address address)
{
	memcpy(&wr->bind_mw, &address, sizeof(address));
}

/* DC's packets have no public format, so it is offered only where no request can leave the host. */
static inline bool av_device_has_dc(const struct av_device *device)
{
	return !device->network_link;
}

/* These need the QP's lock. The first connects a DCI to the request's target. */
void av_dci_connect(struct av_qp *qp, const struct ibv_send_wr *wr);
bool av_dci_fast_path(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length);
