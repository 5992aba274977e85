/* Forks the two processes of an example, and connects them. No mistake is made here. */
#include "pair.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEPTH 16
#define NAP_US 20
#define MOST_NAPS 500000
#define ACCESS                                                                       \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC)

struct card {
	uint32_t qp_numbers[2], rkeys[2];
	uint16_t lid;
	union ibv_gid gid;
};

bool cured;
struct ibv_qp *qp, *second_qp, *own_qp;
static struct memory memories[2];
struct memory *strict = &memories[0], *relaxed = &memories[1];

static bool wrong;
static int peer_socket;
static struct ibv_cq *cq;
static struct ibv_mr *regions[2];
static struct card theirs;

static void need(bool condition, const char *complaint)
{
	if (condition)
		return;
	fprintf(stderr, "%s\n", complaint);
	exit(EXIT_FAILURE);
}

/* The process goes on, so that its peer need not wait for a timeout. */
void expect(bool condition, const char *complaint)
{
	if (!condition)
		fprintf(stderr, "%s\n", complaint);
	wrong |= !condition;
}

/* If the peer has failed, it has said why. */
static void exchange(const void *ours, void *others, size_t size)
{
	if (send(peer_socket, ours, size, MSG_NOSIGNAL) != (ssize_t)size ||
	    recv(peer_socket, others, size, MSG_WAITALL) != (ssize_t)size)
		exit(EXIT_FAILURE);
}

void meet(void)
{
	char byte = 0;

	exchange(&byte, &byte, 1);
}

static void nap(unsigned *naps)
{
	need(++*naps < MOST_NAPS, "gave up waiting");
	usleep(NAP_US);
}

void watch(const volatile uint64_t *word)
{
	for (unsigned naps = 0; !__atomic_load_n(word, __ATOMIC_ACQUIRE);)
		nap(&naps);
}

void await(unsigned count)
{
	struct ibv_wc wc;

	for (unsigned naps = 0; count; count--) {
		while (ibv_poll_cq(cq, 1, &wc) != 1)
			nap(&naps);
		need(!wc.status, ibv_wc_status_str(wc.status));
	}
}

static unsigned region_of(const volatile void *address)
{
	return (uintptr_t)address >= (uintptr_t)relaxed;
}

struct ibv_send_wr *work_request(const struct ibv_qp *on, const struct request *request)
{
	static struct ibv_sge sge;
	static struct ibv_send_wr wr;
	unsigned region = region_of(request->remote);
	uint32_t rkey = on == own_qp ? regions[region]->rkey : theirs.rkeys[region];

	sge = (struct ibv_sge){(uintptr_t)request->local,
			       (request->words ? request->words : 1) * (uint32_t)sizeof(uint64_t),
			       regions[region_of(request->local)]->lkey};
	wr = (struct ibv_send_wr){.sg_list = &sge,
				  .num_sge = request->local != NULL,
				  .opcode = request->opcode,
				  .send_flags = request->flags | IBV_SEND_SIGNALED};
	if (request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = (uintptr_t)request->remote;
		wr.wr.atomic.rkey = rkey;
		wr.wr.atomic.compare_add = request->add;
	} else {
		wr.wr.rdma.remote_addr = (uintptr_t)request->remote;
		wr.wr.rdma.rkey = rkey;
	}
	return &wr;
}

static struct ibv_qp *create_qp(struct ibv_pd *pd)
{
	struct ibv_qp_init_attr init = {.send_cq = cq,
					.recv_cq = cq,
					.cap = {DEPTH, DEPTH, 1, 1, 0},
					.qp_type = IBV_QPT_RC};
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = ACCESS};
	struct ibv_qp *made = ibv_create_qp(pd, &init);
	struct ibv_recv_wr receive = {0}, *bad;

	need(made && !ibv_modify_qp(made, &attr,
				    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
					    IBV_QP_ACCESS_FLAGS),
	     "cannot make a QP");
	for (unsigned i = 0; i < DEPTH; i++)
		need(!ibv_post_recv(made, &receive, &bad), "cannot post a receive");
	return made;
}

static void connect_qp(struct ibv_qp *which, const struct card *to, uint32_t number)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = number,
		.max_dest_rd_atomic = DEPTH,
		.max_rd_atomic = DEPTH,
		.min_rnr_timer = 12,
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
		.ah_attr = {.grh = {.dgid = to->gid, .hop_limit = 1},
			    .dlid = to->lid,
			    .is_global = !to->lid,
			    .port_num = 1},
	};

	need(!ibv_modify_qp(which, &attr,
			    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				    IBV_QP_MIN_RNR_TIMER),
	     "cannot reach RTR");
	attr.qp_state = IBV_QPS_RTS;
	need(!ibv_modify_qp(which, &attr,
			    IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				    IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC),
	     "cannot reach RTS");
}

static void set_up(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;
	struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
	struct ibv_port_attr port;
	struct card ours = {0};

	need(pd && !ibv_query_port(context, 1, &port) && !ibv_query_gid(context, 1, 0, &ours.gid),
	     "no RDMA device; run this under `anyverbs run` or `anyverbs explore`");
	ibv_free_device_list(devices);
	cq = ibv_create_cq(context, 8 * DEPTH, NULL, NULL, 0);
	regions[0] = ibv_reg_mr(pd, strict, sizeof(*strict), ACCESS);
	regions[1] =
		ibv_reg_mr(pd, relaxed, sizeof(*relaxed), ACCESS | IBV_ACCESS_RELAXED_ORDERING);
	need(cq && regions[0] && regions[1], "cannot make a CQ and two regions");
	qp = create_qp(pd);
	second_qp = create_qp(pd);
	own_qp = create_qp(pd);
	ours = (struct card){{qp->qp_num, second_qp->qp_num},
			     {regions[0]->rkey, regions[1]->rkey},
			     port.lid,
			     ours.gid};
	exchange(&ours, &theirs, sizeof(ours));
	connect_qp(qp, &theirs, theirs.qp_numbers[0]);
	connect_qp(second_qp, &theirs, theirs.qp_numbers[1]);
	connect_qp(own_qp, &ours, own_qp->qp_num);
	meet();
}

int main(int argc, char **argv)
{
	int sockets[2], status = 0;

	cured = argc == 2 && !strcmp(argv[1], "cured");
	if (argc > 1 && !cured) {
		fprintf(stderr, "Usage: %s [cured]\n", argv[0]);
		return 2;
	}
	need(!socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), "cannot make a socket pair");

	pid_t child = fork();

	need(child >= 0, "cannot fork");
	peer_socket = sockets[!child];
	close(sockets[!!child]);
	set_up();
	(child ? requester : target)();
	meet();
	if (child)
		waitpid(child, &status, 0);
	return wrong || status;
}
