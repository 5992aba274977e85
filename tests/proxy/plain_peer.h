/* An ordinary rdma_cm program as the far end. It can also claim to be a proxy. */
#pragma once

#include <rdma/rdma_cma.h>

#include "common.h"

struct plain_peer {
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	uint8_t *memory; /* REGION_BYTES */
};

/* The side is a client in this process, which listens. */
struct plain_peer connect_plainly(struct side *side, uint16_t rdma_port, bool as_proxy);
/* Tells the other process when it listens. */
struct plain_peer accept_plainly(struct peer *peer);

void plain_receive(const struct plain_peer *plain, size_t offset, uint32_t length);
/* The first bytes of its memory. */
void plain_send(const struct plain_peer *plain, uint32_t length, enum ibv_wc_status status);
