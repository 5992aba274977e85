/*
 * A kernel-style client that READs 100 bytes from target.c and prints them on standard error. A
 * completion handler wakes it, as one would wake a kernel thread.
 */
#include <inttypes.h>
#include <rdma/ib_verbs.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PORT 2
#define SIZE 100

struct target {
	unsigned lid, qpn, rkey;
	u64 address;
};

static void check(long error, const char *what)
{
	if (error) {
		fprintf(stderr, "%s: %s\n", what, strerror((int)-error));
		exit(EXIT_FAILURE);
	}
}

static struct target trade_addresses(struct ib_qp *qp)
{
	struct ib_port_attr port;
	struct target target;

	check(ib_query_port(qp->device, PORT, &port), "ib_query_port");
	printf("%u %u\n", port.lid, qp->qp_num);
	fflush(stdout);
	if (scanf("%u %u %" SCNu64 " %u", &target.lid, &target.qpn, &target.address,
		  &target.rkey) != 4)
		check(-EPROTO, "reading the target's address");
	return target;
}

static void connect_qp(struct ib_qp *qp, struct target target)
{
	struct ib_qp_attr attr = {.qp_state = IB_QPS_INIT,
				  .port_num = PORT,
				  .path_mtu = IB_MTU_256,
				  .dest_qp_num = target.qpn,
				  .ah_attr = {.dlid = (u16)target.lid, .port_num = PORT},
				  .timeout = 14,
				  .retry_cnt = 7,
				  .max_rd_atomic = 1};

	check(ib_modify_qp(qp, &attr,
			   IB_QP_STATE | IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_ACCESS_FLAGS),
	      "INIT");
	attr.qp_state = IB_QPS_RTR;
	check(ib_modify_qp(qp, &attr,
			   IB_QP_STATE | IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN |
				   IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER),
	      "RTR");
	attr.qp_state = IB_QPS_RTS;
	check(ib_modify_qp(qp, &attr,
			   IB_QP_STATE | IB_QP_SQ_PSN | IB_QP_TIMEOUT | IB_QP_RETRY_CNT |
				   IB_QP_RNR_RETRY | IB_QP_MAX_QP_RD_ATOMIC),
	      "RTS");
}

static void completed(__attribute__((unused)) struct ib_cq *cq, void *done)
{
	sem_post(done);
}

static void read_text(struct ib_qp *qp, u32 lkey, struct target target)
{
	char text[SIZE];
	u64 dma = ib_dma_map_single(qp->device, text, SIZE, DMA_FROM_DEVICE);
	struct ib_sge sge = {dma, SIZE, lkey};
	struct ib_send_wr *bad, wr = {.sg_list = &sge,
				      .num_sge = 1,
				      .opcode = IB_WR_RDMA_READ,
				      .wr.rdma = {target.address, target.rkey}};
	struct ib_wc wc;

	check(ib_dma_mapping_error(qp->device, dma), "ib_dma_map_single");
	check(ib_req_notify_cq(qp->send_cq, IB_CQ_NEXT_COMP), "ib_req_notify_cq");
	check(ib_post_send(qp, &wr, &bad), "ib_post_send");
	sem_wait(qp->send_cq->cq_context);
	if (ib_poll_cq(qp->send_cq, 1, &wc) != 1 || wc.status != IB_WC_SUCCESS)
		check(-EIO, "the READ");
	ib_dma_unmap_single(qp->device, dma, SIZE, DMA_FROM_DEVICE);
	fprintf(stderr, "read: %.*s\n", SIZE, text);
}

static void add_device(struct ib_device *device)
{
	sem_t done;

	sem_init(&done, 0, 0);

	struct ib_pd *pd = ib_alloc_pd(device);
	struct ib_cq *cq = ib_create_cq(device, completed, NULL, &done, 1, 0);

	check(PTR_ERR_OR_ZERO(pd), "ib_alloc_pd");
	check(PTR_ERR_OR_ZERO(cq), "ib_create_cq");

	struct ib_mr *mr = ib_get_dma_mr(pd, IB_ACCESS_LOCAL_WRITE);
	struct ib_qp *qp =
		ib_create_qp(pd, &(struct ib_qp_init_attr){.send_cq = cq,
							   .recv_cq = cq,
							   .cap = {1, 1, 1, 1, 0},
							   .sq_sig_type = IB_SIGNAL_ALL_WR,
							   .qp_type = IB_QPT_RC});

	check(PTR_ERR_OR_ZERO(mr), "ib_get_dma_mr");
	check(PTR_ERR_OR_ZERO(qp), "ib_create_qp");

	struct target target = trade_addresses(qp);

	connect_qp(qp, target);
	read_text(qp, mr->lkey, target);
	check(ib_destroy_qp(qp), "ib_destroy_qp");
	check(ib_dereg_mr(mr), "ib_dereg_mr");
	check(ib_destroy_cq(cq), "ib_destroy_cq");
	check(ib_dealloc_pd(pd), "ib_dealloc_pd");
}

int main(void)
{
	struct ib_client client = {.name = "reader", .add = add_device};

	check(ib_register_client(&client), "ib_register_client");
	ib_unregister_client(&client);
	return 0;
}
