/* The explanations of requests that fail, vanish or wait for reasons other than keys. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "diag/explained.h"

TEST(responder__refuses)
{
	struct loop loop = open_loop_as(SETUP(), SETUP(.dest_reads = 0));

	perform(loop.a, IBV_WC_REM_INV_REQ_ERR, IBV_WR_RDMA_READ);
	expect_message("error[read-depth]", "has max_dest_rd_atomic 0");

	loop = open_loop();
	perform(loop.a, IBV_WC_REM_INV_REQ_ERR, IBV_WR_ATOMIC_FETCH_AND_ADD,
		.remote = loop.a->remote.address + 4);
	expect_message("error[atomic-alignment]", "%p is not a multiple of 8",
		       (void *)(loop.b->buffer + 4));

	loop = open_loop_as(SETUP(.mtu = IBV_MTU_4096), SETUP());
	perform(loop.a, IBV_WC_REM_INV_REQ_ERR, IBV_WR_RDMA_WRITE, .length = 2000);
	expect_message("error[mtu-mismatch]", "path_mtu is 4096");
	expect_message("error[mtu-mismatch]", "is 1024");

	loop = open_loop();
	post_receive(loop.b, .length = 10);
	perform(loop.a, IBV_WC_REM_INV_REQ_ERR, IBV_WR_SEND, .length = 11);
	expect_message("error[recv-too-small]", "has 11 bytes");

	loop = open_loop_as(SETUP(.type = IBV_QPT_XRC_SEND),
			    SETUP(.type = IBV_QPT_XRC_RECV, .state = IBV_QPS_RTR));
	perform(loop.a, IBV_WC_REM_INV_REQ_ERR, IBV_WR_SEND, .srqn = 0x77);
	expect_message("error[xrc-srq]", "0x000077 is not the number of an SRQ");
}

TEST_PAIR(responder__explains_its_own_side)
{
	struct endpoint *e = connect_to(peer);

	if (!is_first(peer))
		post_receive(e, .id = 5, .length = 10);
	barrier(peer);
	if (is_first(peer)) {
		perform(e, IBV_WC_REM_INV_REQ_ERR, IBV_WR_SEND, .length = 11);
		return;
	}
	expect_completion(e->recv_cq, IBV_WC_LOC_LEN_ERR);
	expect_message("error[recv-too-small]",
		       "a receive (wr_id 5) on QP 0x%06x failed with IBV_WC_LOC_LEN_ERR",
		       e->local.qpn);
}

/* Each has the other's card, for the case to spoil. */
static struct loop unconnected(struct setup a, struct setup b)
{
	struct loop loop = {open_endpoint_as(a), open_endpoint_as(b)};

	loop.a->remote = loop.b->local;
	loop.b->remote = loop.a->local;
	return loop;
}

static void write_through(struct loop loop, enum ibv_wc_status status)
{
	advance_to(loop.a, IBV_QPS_RTS);
	advance_to(loop.b, IBV_QPS_RTS);
	perform(loop.a, status, IBV_WR_RDMA_WRITE);
}

#define IMPATIENT SETUP(SHORT_TIMEOUT)

TEST(silence__wrong_address)
{
	struct loop loop = unconnected(IMPATIENT, SETUP());

	loop.a->remote.lid = __builtin_bswap16(loop.b->local.lid);
	write_through(loop, IBV_WC_RETRY_EXC_ERR);
	expect_message("error[no-route]", "swapped the LID is %u", loop.b->local.lid);

	loop = unconnected(IMPATIENT, SETUP(.port = 2));
	loop.a->remote.lid = loop.a->local.lid;
	write_through(loop, IBV_WC_RETRY_EXC_ERR);
	expect_message("error[peer-port]", "leads to port 1");

	loop = unconnected(IMPATIENT, SETUP(.port = 2));
	loop.b->remote.lid = loop.b->local.lid;
	write_through(loop, IBV_WC_RETRY_EXC_ERR);
	expect_message("error[peer-return-path]", "leads to port 2");
}

TEST(silence__wrong_qp)
{
	struct loop loop = unconnected(IMPATIENT, SETUP());

	loop.a->remote.qpn = 0xabcdef;
	write_through(loop, IBV_WC_RETRY_EXC_ERR);
	expect_message("error[peer-unknown]", "has QP 0xabcdef");
	expect_message("error[peer-unknown]",
		       "It is QP 0x%06x (in this process) that is connected to this one",
		       loop.b->local.qpn);

	write_through(unconnected(IMPATIENT, SETUP(.type = IBV_QPT_UC)), IBV_WC_RETRY_EXC_ERR);
	expect_message("error[peer-type]", "this QP is RC");
}

TEST(silence__wrong_psn)
{
	struct loop loop = unconnected(SETUP(SHORT_TIMEOUT, .psn = 500), SETUP());

	loop.b->remote.psn = 0;
	write_through(loop, IBV_WC_RETRY_EXC_ERR);
	expect_message("error[psn-ahead]", "has PSN 0x1f4");
	expect_message("error[psn-ahead]", "probably never set");

	loop = unconnected(SETUP(.psn = 500), SETUP());
	loop.b->remote.psn = 600;
	write_through(loop, IBV_WC_SUCCESS);
	expect_message("warning[psn-behind]", "expects 0x258");
}

TEST_PAIR(silence__peer_stopped, .env = "ANYVERBS_MEMORY=copy")
{
	struct endpoint *e = connect_to(peer, SHORT_TIMEOUT);

	if (!is_first(peer))
		return;
	stop_peer(peer);
	post(e, IBV_WR_RDMA_WRITE);
	expect_message("warning[peer-stopped]", "(pid %d", peer->pid);
	continue_peer(peer);
	expect_completion(e->send_cq, IBV_WC_SUCCESS);
}

TEST(wait__that_nothing_limits)
{
	struct loop unready = unconnected(SETUP(.timeout = 0), SETUP());

	advance_to(unready.a, IBV_QPS_RTS);
	post(unready.a, IBV_WR_RDMA_WRITE);
	expect_message("warning[peer-state]", "timeout is 0");
}

TEST(unreliable__drops)
{
	struct loop loop = open_loop(.type = IBV_QPT_UD);

	post_receive(loop.b);
	perform(loop.a, IBV_WC_SUCCESS, IBV_WR_SEND, .qkey = 0x99);
	expect_message("warning[qkey-mismatch]", "Q_Key 0x99");
	expect_message("warning[qkey-mismatch]", "has 0x%x", DEFAULT_QKEY);

	loop = open_loop(.type = IBV_QPT_UC);
	perform(loop.a, IBV_WC_SUCCESS, IBV_WR_SEND);
	expect_message("warning[no-receive]", "has no effect");
}

TEST(request__fails_by_itself)
{
	struct endpoint *e = open_loop(.type = IBV_QPT_UD).a;

	perform(e, IBV_WC_LOC_LEN_ERR, IBV_WR_SEND, .length = 4097);
	expect_message("error[datagram-too-long]", "4097 bytes, and the port's MTU is 4096");

	e = open_loop(.type = IBV_QPT_UC).a;
	perform(e, IBV_WC_LOC_QP_OP_ERR, IBV_WR_RDMA_READ);
	expect_message("error[opcode-transport]", "a UC QP cannot do RDMA READ");

	e = open_loop().a;
	struct ibv_send_wr wr, *bad;
	struct ibv_sge sge;

	build_request(e, REQUEST(e, IBV_WR_ATOMIC_FETCH_AND_ADD), &wr, &sge);
	wr.num_sge = 0;
	assert_ok(ibv_post_send(e->qp, &wr, &bad));
	expect_completion(e->send_cq, IBV_WC_LOC_LEN_ERR);
	expect_message("error[atomic-length]", "has 0 bytes, and the operation gives 8");
}

TEST(address_handle__of_another_pd)
{
	struct loop loop = open_loop(.type = IBV_QPT_UD);

	post_receive(loop.b);
	perform(loop.a, IBV_WC_SUCCESS, IBV_WR_SEND, .ah = loop.b->ah);
	expect_message("warning[ah-pd]", "is in PD %u, but the QP is in PD %u", loop.b->pd->handle,
		       loop.a->pd->handle);
}

TEST(repeats__fold_into_a_count)
{
	struct loop loop = open_loop(.type = IBV_QPT_UD);

	for (int i = 0; i < 1000; i++)
		perform(loop.a, IBV_WC_SUCCESS, IBV_WR_SEND);
	expect_message("note[no-receive]", " more like this");
	assert_int_equal(count_messages("warning"), 1);
}

TEST_PAIR(teardown__is_silent)
{
	struct endpoint *e = connect_to(peer);

	post_receive(e);
	force_state(e->qp, IBV_QPS_ERR);
	post(e, IBV_WR_SEND);
	expect_completion(e->recv_cq, IBV_WC_WR_FLUSH_ERR);
	expect_completion(e->send_cq, IBV_WC_WR_FLUSH_ERR);
	close_endpoint(e);
	expect_silence();
}
