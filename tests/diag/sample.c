/* A small program with a choice of mistakes, for test_commands.py. Its QP talks to itself. */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_mr *mr;
static _Alignas(1 << 16) char buffer[1 << 16];

static void set_up(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
				   .port_num = 1,
				   .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
				   .path_mtu = IBV_MTU_4096,
				   .rnr_retry = 2,
				   .min_rnr_timer = 12};
	struct ibv_port_attr port;

	context = ibv_open_device(devices[0]);
	ibv_free_device_list(devices);
	if (!context || ibv_query_port(context, 1, &port))
		exit(2);
	pd = ibv_alloc_pd(context);
	cq = ibv_create_cq(context, 16, NULL, NULL, 0);
	mr = ibv_reg_mr(pd, buffer, sizeof(buffer),
			IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq,
							  .recv_cq = cq,
							  .cap = {4, 4, 1, 1},
							  .qp_type = IBV_QPT_RC,
							  .sq_sig_all = 1});
	ibv_modify_qp(qp, &attr,
		      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	attr.qp_state = IBV_QPS_RTR;
	attr.dest_qp_num = qp->qp_num;
	attr.ah_attr = (struct ibv_ah_attr){.dlid = port.lid, .port_num = 1};
	ibv_modify_qp(qp, &attr,
		      IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			      IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	attr.qp_state = IBV_QPS_RTS;
	ibv_modify_qp(qp, &attr,
		      IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT |
			      IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT);
}

static void transfer(enum ibv_wr_opcode opcode, uint32_t rkey, char scribble)
{
	struct ibv_sge sge = {(uintptr_t)buffer, 4096, mr->lkey};
	struct ibv_send_wr wr = {.sg_list = &sge,
				 .num_sge = 1,
				 .opcode = opcode,
				 .wr.rdma = {sge.addr + 4096, rkey}},
			   *bad;
	struct ibv_wc wc;

	if (ibv_post_send(qp, &wr, &bad)) /* the site */
		exit(2);
	buffer[0] = scribble;
	while (!ibv_poll_cq(cq, 1, &wc))
		;
}

static void say_and_wait(const char *word)
{
	puts(word);
	fflush(stdout);
	getchar();
}

/* The child goes on with a device of its own, and then the parent. */
static void take_turns(void)
{
	if (fork())
		wait(NULL);
	else
		set_up();
}

static void stream(void)
{
	for (int i = 0; i < 100000; i++) {
		transfer(IBV_WR_RDMA_WRITE, mr->rkey, 0);
		if (i % 200 == 199)
			usleep(1000);
	}
}

/* Carries out each argument in turn. */
int main(int argc, char **argv)
{
	set_up();
	for (char **step = argv + 1; step < argv + argc; step++) {
		if (!strcmp(*step, "bad-key"))
			transfer(IBV_WR_RDMA_WRITE, 0, 0);
		else if (!strcmp(*step, "no-receive"))
			transfer(IBV_WR_SEND, 0, 0);
		else if (!strcmp(*step, "scribble"))
			transfer(IBV_WR_RDMA_WRITE, mr->rkey, 1);
		else if (!strcmp(*step, "write"))
			transfer(IBV_WR_RDMA_WRITE, mr->rkey, 0);
		else if (!strcmp(*step, "busy"))
			ibv_dealloc_pd(pd);
		else if (!strcmp(*step, "probe"))
			ibv_create_qp(pd,
				      &(struct ibv_qp_init_attr){.send_cq = cq,
								 .recv_cq = cq,
								 .qp_type = IBV_QPT_RAW_PACKET});
		else if (!strcmp(*step, "receive"))
			ibv_post_recv(qp, &(struct ibv_recv_wr){0}, &(struct ibv_recv_wr *){NULL});
		else if (!strcmp(*step, "fork"))
			take_turns();
		else if (!strcmp(*step, "stream"))
			stream();
		else if (!strcmp(*step, "wait"))
			say_and_wait("waiting");
		else
			return !strcmp(*step, "fail");
	}
	return ibv_destroy_qp(qp) || ibv_dereg_mr(mr) || ibv_destroy_cq(cq) || ibv_dealloc_pd(pd) ||
	       ibv_close_device(context);
}
