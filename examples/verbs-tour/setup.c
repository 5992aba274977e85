/* Making the objects, taking a QP through its states, posting and polling. */
#include "setup.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define DEPTH 8
#define TIMEOUT_SECONDS 30

void check_verb(int error, const char *call)
{
	if (!error)
		return;
	fprintf(stderr, "verbs-tour: %s: %s\n", call, strerror(error));
	exit(EXIT_FAILURE);
}

void check(bool succeeded, const char *call)
{
	if (!succeeded)
		check_verb(errno ? errno : EIO, call);
}

static struct ibv_context *open_first_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	check_verb(devices && devices[0] ? 0 : ENODEV, "try `anyverbs run`; ibv_get_device_list");
	struct ibv_context *context = ibv_open_device(devices[0]);

	check(context, "ibv_open_device");
	ibv_free_device_list(devices);
	return context;
}

/* InfiniBand finds a port by its LID. RoCE has none, and needs a global header with the GID. */
static void find_address(struct side *side, uint8_t gid_index)
{
	struct ibv_port_attr port;

	check_verb(ibv_query_port(side->context, PORT, &port), "ibv_query_port");
	side->mtu = port.active_mtu;
	side->address =
		(struct ibv_ah_attr){.port_num = PORT,
				     .dlid = port.lid,
				     .is_global = port.link_layer == IBV_LINK_LAYER_ETHERNET,
				     .grh = {.sgid_index = gid_index, .hop_limit = 64}};
	check(!ibv_query_gid(side->context, PORT, gid_index, &side->address.grh.dgid),
	      "ibv_query_gid");
}

void open_side(struct side *side, enum ibv_qp_type type, uint8_t gid_index)
{
	*side = (struct side){.context = open_first_device()};
	find_address(side, gid_index);
	side->pd = ibv_alloc_pd(side->context);
	check(side->pd, "ibv_alloc_pd");
	side->mr = ibv_reg_mr(side->pd, &side->memory, sizeof(side->memory),
			      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND | REMOTE_ACCESS);
	check(side->mr, "ibv_reg_mr");
	/* It has room for all that both queues can hold, since an overrun is fatal. */
	side->cq = ibv_create_cq(side->context, 2 * DEPTH, NULL, NULL, 0);
	check(side->cq, "ibv_create_cq");

	struct ibv_qp_init_attr init = {
		.send_cq = side->cq,
		.recv_cq = side->cq,
		.cap = {.max_send_wr = DEPTH,
			.max_recv_wr = DEPTH,
			.max_send_sge = 2,
			.max_recv_sge = 1,
			.max_inline_data = 32},
		.qp_type = type,
		.sq_sig_all = 1, /* otherwise only requests with IBV_SEND_SIGNALED complete */
	};

	side->qp = ibv_create_qp(side->pd, &init);
	check(side->qp, "ibv_create_qp");
}

static void move_to(struct side *side, enum ibv_qp_state state, struct ibv_qp_attr attr, int mask)
{
	attr.qp_state = state;
	check_verb(ibv_modify_qp(side->qp, &attr, IBV_QP_STATE | mask), "ibv_modify_qp");
}

/* Each step needs exactly these attributes. Both sides start their packet numbers at 0. */
void connect_rc(struct side *side, const struct side *peer)
{
	/* A remote operation needs the right twice: from the QP, and from the region. */
	move_to(side, IBV_QPS_INIT,
		(struct ibv_qp_attr){.port_num = PORT, .qp_access_flags = REMOTE_ACCESS},
		IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	/* Ready to receive. */
	move_to(side, IBV_QPS_RTR,
		(struct ibv_qp_attr){.ah_attr = peer->address,
				     .path_mtu = side->mtu,
				     .dest_qp_num = peer->qp->qp_num,
				     .max_dest_rd_atomic = 1,
				     .min_rnr_timer = 12},
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	/* Ready to send. A timeout of 14 is 67 ms, and an rnr_retry of 7 means for ever. */
	move_to(side, IBV_QPS_RTS,
		(struct ibv_qp_attr){
			.timeout = 14, .retry_cnt = 7, .rnr_retry = 7, .max_rd_atomic = 1},
		IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			IBV_QP_MAX_QP_RD_ATOMIC);
}

/* A UD QP has no peer. It takes datagrams from anyone who knows its Q_Key. */
void start_ud(struct side *side)
{
	move_to(side, IBV_QPS_INIT, (struct ibv_qp_attr){.port_num = PORT, .qkey = QKEY},
		IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
	move_to(side, IBV_QPS_RTR, (struct ibv_qp_attr){0}, 0);
	move_to(side, IBV_QPS_RTS, (struct ibv_qp_attr){0}, IBV_QP_SQ_PSN);
}

/* In the reverse order of creation: an object that is in use cannot be destroyed. */
void close_side(struct side *side)
{
	check_verb(ibv_destroy_qp(side->qp), "ibv_destroy_qp");
	check_verb(ibv_destroy_cq(side->cq), "ibv_destroy_cq");
	check_verb(ibv_dereg_mr(side->mr), "ibv_dereg_mr");
	check_verb(ibv_dealloc_pd(side->pd), "ibv_dealloc_pd");
	check(!ibv_close_device(side->context), "ibv_close_device");
}

void post_receive(struct side *side, void *buffer, uint32_t length)
{
	struct ibv_sge sge = {(uintptr_t)buffer, length, side->mr->lkey};
	struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = length ? 1 : 0}, *bad;

	check_verb(ibv_post_recv(side->qp, &wr, &bad), "ibv_post_recv");
}

/* Success means only that the request is queued. Its buffers are the device's until it completes.
 */
void post_request(struct side *side, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;

	check_verb(ibv_post_send(side->qp, wr, &bad), "ibv_post_send");
}

struct ibv_wc await_completion(struct side *side, enum ibv_wc_status expected)
{
	time_t deadline = time(NULL) + TIMEOUT_SECONDS;
	struct ibv_wc wc;
	int count;

	while ((count = ibv_poll_cq(side->cq, 1, &wc)) == 0)
		check_verb(time(NULL) > deadline ? ETIMEDOUT : 0, "waiting for a completion");
	check(count > 0, "ibv_poll_cq");
	if (wc.status != expected) {
		fprintf(stderr, "verbs-tour: a completion has the status \"%s\"\n",
			ibv_wc_status_str(wc.status));
		exit(EXIT_FAILURE);
	}
	return wc;
}
