/* A shared library that behaves as libfabric and UCX do. */
#include "middleware.h"

bool middleware_has_raw_packets(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RAW_PACKET};
	struct ibv_qp *qp = ibv_create_qp(pd, &attr);

	return qp && !ibv_destroy_qp(qp);
}

unsigned middleware_fill_receive_queue(struct ibv_qp *qp)
{
	struct ibv_recv_wr wr = {0}, *bad;
	unsigned count = 0;

	while (count < 1U << 20 && !ibv_post_recv(qp, &wr, &bad))
		count++;
	return count;
}
