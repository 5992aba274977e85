/* A shared library that behaves as libfabric and UCX do. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

#pragma GCC visibility push(default)
bool middleware_has_raw_packets(struct ibv_pd *pd, struct ibv_cq *cq);
/* Returns how many receives fitted. */
unsigned middleware_fill_receive_queue(struct ibv_qp *qp);
#pragma GCC visibility pop
