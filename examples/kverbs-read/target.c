/*
 * An ordinary libibverbs program that lets one peer READ a text, on port 2.
 *
 * It reads the peer's "LID QPN" from standard input, answers with "LID QPN ADDRESS RKEY", and ends
 * when its input does.
 */
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define PORT 2

static char text[100];

static void check(int ok, const char *what)
{
	if (!ok) {
		perror(what);
		exit(EXIT_FAILURE);
	}
}

/* A QP that only answers needs to go no further than RTR. */
static void connect_qp(struct ibv_qp *qp, uint16_t lid, uint32_t qpn)
{
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
				   .port_num = PORT,
				   .qp_access_flags = IBV_ACCESS_REMOTE_READ,
				   .path_mtu = IBV_MTU_256,
				   .dest_qp_num = qpn,
				   .max_dest_rd_atomic = 1,
				   .ah_attr = {.dlid = lid, .port_num = PORT}};

	check(!ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
	      "INIT");
	attr.qp_state = IBV_QPS_RTR;
	check(!ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				     IBV_QP_MIN_RNR_TIMER),
	      "RTR");
}

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;
	struct ibv_port_attr port;
	unsigned lid, qpn;

	snprintf(text, sizeof(text), "%s", argc > 1 ? argv[1] : "hello");
	check(context && !ibv_query_port(context, PORT, &port), "opening the device");
	ibv_free_device_list(devices);

	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);

	check(pd && cq, "making a PD and a CQ");

	struct ibv_mr *mr = ibv_reg_mr(pd, text, sizeof(text), IBV_ACCESS_REMOTE_READ);
	struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq,
									 .recv_cq = cq,
									 .cap = {1, 1, 1, 1, 0},
									 .qp_type = IBV_QPT_RC});

	check(mr && qp, "making a region and a QP");
	check(scanf("%u %u", &lid, &qpn) == 2, "reading the peer's address");
	connect_qp(qp, (uint16_t)lid, qpn);
	printf("%u %u %" PRIuPTR " %u\n", port.lid, qp->qp_num, (uintptr_t)text, mr->rkey);
	fflush(stdout);
	while (getchar() != EOF)
		continue;
	return ibv_destroy_qp(qp) || ibv_dereg_mr(mr) || ibv_destroy_cq(cq) || ibv_dealloc_pd(pd) ||
	       ibv_close_device(context);
}
