/* A request with two faults gets the status of the check that comes first, on every link. */
#include "verbs/common.h"

enum fault {
	QP_RIGHTS = 1 << 0,
	NO_READ_DEPTH = 1 << 1,
	NO_RECEIVE = 1 << 2,
	SMALL_RECEIVE = 1 << 3,
	RECEIVE_KEY = 1 << 4,
	RKEY = 1 << 5,
	LKEY = 1 << 6,
	MISALIGNED = 1 << 7,
	OTHER_MTU = 1 << 8,
	PSN_AHEAD = 1 << 9,
	INVALIDATE_KEY = 1 << 10,
	NOT_READY = 1 << 11,
};

/* The MTU is 1024 bytes. A small receive holds half of the message. */
enum {
	SHORT = 64,
	LONG = 4096
};

static const struct row {
	enum ibv_wr_opcode opcode;
	uint32_t length;
	unsigned faults;
	enum ibv_wc_status status;
} rows[] = {
	{IBV_WR_RDMA_WRITE, SHORT, LKEY | NOT_READY, IBV_WC_LOC_PROT_ERR},
	{IBV_WR_RDMA_WRITE, SHORT, LKEY | RKEY, IBV_WC_LOC_PROT_ERR},
	{IBV_WR_RDMA_READ, SHORT, LKEY | RKEY, IBV_WC_REM_ACCESS_ERR},
	{IBV_WR_RDMA_WRITE, SHORT, NOT_READY | RKEY, IBV_WC_RETRY_EXC_ERR},
	{IBV_WR_RDMA_WRITE, SHORT, PSN_AHEAD | QP_RIGHTS, IBV_WC_RETRY_EXC_ERR},
	{IBV_WR_SEND, LONG, PSN_AHEAD | OTHER_MTU, IBV_WC_RETRY_EXC_ERR},
	{IBV_WR_SEND, LONG, OTHER_MTU | NO_RECEIVE, IBV_WC_REM_INV_REQ_ERR},
	{IBV_WR_RDMA_WRITE, LONG, OTHER_MTU | RKEY, IBV_WC_REM_INV_REQ_ERR},
	{IBV_WR_RDMA_WRITE, SHORT, QP_RIGHTS | RKEY, IBV_WC_REM_INV_REQ_ERR},
	{IBV_WR_RDMA_READ, SHORT, NO_READ_DEPTH | RKEY, IBV_WC_REM_INV_REQ_ERR},
	{IBV_WR_ATOMIC_FETCH_AND_ADD, 8, MISALIGNED | RKEY, IBV_WC_REM_INV_REQ_ERR},
	{IBV_WR_ATOMIC_FETCH_AND_ADD, 8, MISALIGNED | LKEY, IBV_WC_REM_INV_REQ_ERR},
	{IBV_WR_RDMA_WRITE_WITH_IMM, SHORT, QP_RIGHTS | NO_RECEIVE, IBV_WC_REM_INV_REQ_ERR},
	{IBV_WR_RDMA_WRITE_WITH_IMM, LONG, QP_RIGHTS | NO_RECEIVE, IBV_WC_REM_INV_REQ_ERR},
	{IBV_WR_RDMA_WRITE_WITH_IMM, SHORT, NO_RECEIVE | RKEY, IBV_WC_RNR_RETRY_EXC_ERR},
	{IBV_WR_RDMA_WRITE_WITH_IMM, LONG, NO_RECEIVE | RKEY, IBV_WC_REM_ACCESS_ERR},
	{IBV_WR_SEND, SHORT, SMALL_RECEIVE | RECEIVE_KEY, IBV_WC_REM_INV_REQ_ERR},
	{IBV_WR_SEND, LONG, SMALL_RECEIVE | RECEIVE_KEY, IBV_WC_REM_OP_ERR},
	{IBV_WR_SEND_WITH_INV, SHORT, NO_RECEIVE | INVALIDATE_KEY, IBV_WC_RNR_RETRY_EXC_ERR},
	{IBV_WR_SEND_WITH_INV, LONG, SMALL_RECEIVE | INVALIDATE_KEY, IBV_WC_REM_INV_REQ_ERR},
	{IBV_WR_SEND_WITH_INV, SHORT, RECEIVE_KEY | INVALIDATE_KEY, IBV_WC_RETRY_EXC_ERR},
	{IBV_WR_SEND_WITH_INV, LONG, RECEIVE_KEY | INVALIDATE_KEY, IBV_WC_REM_OP_ERR},
};

static struct endpoint *connect_for(struct peer *peer, const struct row *row)
{
	unsigned faults = is_first(peer) ? 0 : row->faults;
	struct setup setup =
		SETUP(.rnr_retry = 0, .qp_access = faults & QP_RIGHTS ? 0 : REMOTE_ACCESS,
		      .dest_reads = faults & NO_READ_DEPTH ? 0 : 16,
		      .mtu = faults & OTHER_MTU ? IBV_MTU_512 : IBV_MTU_1024,
		      .state = faults & NOT_READY ? IBV_QPS_INIT : IBV_QPS_RTS);

	if (row->status == IBV_WC_RETRY_EXC_ERR)
		setup.timeout = 10, setup.retry_count = 1;
	struct endpoint *e = open_endpoint_as(setup);

	if (is_first(peer) && row->faults & PSN_AHEAD)
		e->local.psn -= 100;
	connect_endpoint(peer, e);
	if (!is_first(peer) && !(faults & NO_RECEIVE))
		post_receive(e, .length = faults & SMALL_RECEIVE ? row->length / 2 : row->length,
			     .lkey = faults & RECEIVE_KEY ? BAD_KEY : e->mr->lkey);
	barrier(peer);
	return e;
}

static enum ibv_wc_status status_of(const struct endpoint *e, const struct row *row)
{
	post(e, row->opcode, .length = row->length, .immediate = BAD_KEY,
	     .lkey = row->faults & LKEY ? BAD_KEY : e->mr->lkey,
	     .rkey = row->faults & RKEY ? BAD_KEY : e->remote.rkey,
	     .remote = e->remote.address + (row->faults & MISALIGNED ? 4 : 0));
	return next_completion(e->send_cq).status;
}

TEST_PAIR(precedence__of_two_faults_in_one_request)
{
	unsigned wrong = 0;

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct endpoint *e = connect_for(peer, &rows[i]);
		enum ibv_wc_status status =
			is_first(peer) ? status_of(e, &rows[i]) : rows[i].status;

		if (status != rows[i].status) {
			print_error("row %zu: status %d, not %d\n", i, status, rows[i].status);
			wrong++;
		}
		barrier(peer);
		close_endpoint(e);
	}
	assert_int_equal(wrong, 0);
}
