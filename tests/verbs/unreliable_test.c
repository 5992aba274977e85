/* UD, multicast and UC. */
#include <stdlib.h>

#include "verbs/common.h"

#define MULTICAST_QPN 0xffffff
#define MULTICAST_LID 0xc001

static const union ibv_gid group = {.raw = {0xff, 0x0e, [15] = 0x42}};

static uint32_t mtu_bytes(const struct endpoint *e)
{
	struct ibv_port_attr port;

	assert_ok(ibv_query_port(e->context, e->setup.port, &port));
	return 128U << port.active_mtu;
}

/* The request is dropped, and the next one takes the receive. */
static void expect_drop(struct peer *peer, const struct endpoint *e, struct request request)
{
	post_receive(e);
	expect_success(peer, e, request);
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND_WITH_IMM, .immediate = 77));
	if (!is_first(peer))
		assert_int_equal(expect_completion(e->recv_cq, IBV_WC_SUCCESS).imm_data, 77);
}

TEST_PAIR(ud__payload_follows_forty_bytes, .each = EACH_MEMORY | EACH_LINK)
{
	struct endpoint *e = connect_to(peer, .type = IBV_QPT_UD);
	const uint32_t lengths[] = {0, 1, 300, mtu_bytes(e)};

	for (size_t i = 0; i < COUNT(lengths); i++) {
		if (is_first(peer))
			fill_pattern(e->buffer, lengths[i], i);
		else
			post_receive(e, .length = GRH_BYTES + lengths[i]);
		expect_success(peer, e, REQUEST(e, IBV_WR_SEND, .length = lengths[i]));
		if (is_first(peer))
			continue;
		struct ibv_wc wc = expect_completion(e->recv_cq, IBV_WC_SUCCESS);
		assert_int_equal(wc.byte_len, GRH_BYTES + lengths[i]);
		assert_int_equal(wc.src_qp, e->remote.qpn);
		assert_int_equal(wc.wc_flags & IBV_WC_GRH, e->local.lid ? 0 : IBV_WC_GRH);
		assert_true(!e->local.lid || wc.slid == e->remote.lid);
		expect_pattern(e->buffer + GRH_BYTES, lengths[i], i);
	}
}

TEST_PAIR(ud__reply_through_an_ah_made_from_the_completion, .each = EACH_LINK)
{
	struct endpoint *e = connect_to(peer, .type = IBV_QPT_UD, .global = true,
					.port = is_first(peer) ? 1 : last_port());

	post_receive(e);
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND, .length = 0));
	struct ibv_wc wc = expect_completion(e->recv_cq, IBV_WC_SUCCESS);
	struct ibv_grh *header = (struct ibv_grh *)e->buffer;

	assert_true(wc.wc_flags & IBV_WC_GRH);
	if (e->local.lid) {
		assert_memory_equal(&header->sgid, &e->remote.gid, sizeof(header->sgid));
		assert_memory_equal(&header->dgid, &e->local.gid, sizeof(header->dgid));
	}
	if (!is_first(peer)) {
		struct ibv_ah *ah = ibv_create_ah_from_wc(e->pd, &wc, header, e->setup.port);

		assert_non_null(ah);
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .ah = ah, .qpn = wc.src_qp);
		assert_ok(ibv_destroy_ah(ah));
	}
}

TEST_PAIR(ud__longer_than_the_mtu_stops_the_send_queue)
{
	struct endpoint *e = connect_to(peer, .type = IBV_QPT_UD);

	if (is_first(peer)) {
		perform(e, IBV_WC_LOC_LEN_ERR, IBV_WR_SEND, .length = mtu_bytes(e) + 1);
		assert_int_equal(state_of(e->qp), IBV_QPS_SQE);
		perform(e, IBV_WC_WR_FLUSH_ERR, IBV_WR_SEND);
		force_state(e->qp, IBV_QPS_RTS);
	}
	post_receive(e);
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND));
	if (!is_first(peer))
		assert_int_equal(expect_completion(e->recv_cq, IBV_WC_SUCCESS).byte_len,
				 GRH_BYTES + 8);
}

TEST_PAIR(ud__undeliverable_is_dropped_and_the_sender_succeeds)
{
	struct endpoint *e = connect_to(peer, .type = IBV_QPT_UD),
			*rc = connect_to(peer, .beside = e);

	expect_success(peer, e, REQUEST(e, IBV_WR_SEND));
	expect_no_completion(e->recv_cq);
	expect_drop(peer, e, REQUEST(e, IBV_WR_SEND, .qkey = DEFAULT_QKEY + 1));
	expect_drop(peer, e, REQUEST(e, IBV_WR_SEND, .qpn = e->remote.qpn ^ 0x400000));
	post_receive(rc);
	expect_drop(peer, e, REQUEST(e, IBV_WR_SEND, .qpn = rc->remote.qpn));
}

TEST_PAIR(ud__qkey_with_the_top_bit_means_the_senders_own)
{
	struct endpoint *e = connect_to(peer, .type = IBV_QPT_UD);

	post_receive(e);
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND, .qkey = 0x80000000));
	if (!is_first(peer))
		expect_completion(e->recv_cq, IBV_WC_SUCCESS);
}

TEST_PAIR(ud__receive_without_room_for_the_header_fails_only_the_receiver)
{
	struct endpoint *e = connect_to(peer, .type = IBV_QPT_UD);

	post_receive(e, .length = 100 + GRH_BYTES - 1);
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND, .length = 100));
	if (is_first(peer))
		assert_int_equal(state_of(e->qp), IBV_QPS_RTS);
	else
		expect_completion(e->recv_cq, IBV_WC_LOC_LEN_ERR);
}

TEST_PAIR(ud__has_no_one_sided_operations)
{
	each_one_sided(opcode) {
		struct endpoint *e = connect_to(peer, .type = IBV_QPT_UD);

		perform(e, IBV_WC_LOC_QP_OP_ERR, opcode);
	}
}

TEST_PAIR(ud__on_an_srq_through_the_builders)
{
	struct endpoint *e = connect_to(peer, .type = IBV_QPT_UD, .with_srq = true,
					.send_ops = IBV_QP_EX_WITH_SEND_WITH_IMM);
	struct ibv_send_wr wr;
	struct ibv_sge sge;

	post_receive(e, .local = e->buffer + 64, .length = 64);
	barrier(peer);
	build_request(e, REQUEST(e, IBV_WR_SEND_WITH_IMM, .immediate = 5), &wr, &sge);
	assert_ok(post_by_builders(e->qp, &wr));
	expect_completion(e->send_cq, IBV_WC_SUCCESS);
	assert_int_equal(expect_completion(e->recv_cq, IBV_WC_SUCCESS).imm_data, 5);
}

static struct endpoint *join_group(void)
{
	struct endpoint *e = open_endpoint(.type = IBV_QPT_UD, .global = true);

	e->remote = (struct card){
		.gid = group, .lid = e->local.lid ? MULTICAST_LID : 0, .qpn = MULTICAST_QPN};
	advance_to(e, IBV_QPS_RTS);
	for (int twice = 0; twice < 2; twice++)
		assert_ok(ibv_attach_mcast(e->qp, &group, e->remote.lid));
	for (int i = 0; i < 4; i++)
		post_receive(e, .local = e->buffer + 4096, .length = 4096);
	return e;
}

static void expect_one_copy(const struct endpoint *e, uint64_t seed)
{
	struct ibv_wc wc = expect_completion(e->recv_cq, IBV_WC_SUCCESS);

	assert_int_equal(wc.byte_len, GRH_BYTES + 500);
	assert_true(wc.wc_flags & IBV_WC_GRH);
	expect_pattern(e->buffer + 4096 + GRH_BYTES, 500, seed);
	expect_no_completion(e->recv_cq);
}

static void member_with_two_qps(struct peer *parent)
{
	struct endpoint *staying = join_group(), *leaving = join_group();

	barrier(parent);
	expect_one_copy(staying, 0);
	expect_one_copy(leaving, 0);
	assert_int_equal(ibv_destroy_qp(leaving->qp), EBUSY);
	assert_ok(ibv_detach_mcast(leaving->qp, &group, leaving->remote.lid));
	assert_int_equal(ibv_detach_mcast(leaving->qp, &group, leaving->remote.lid), EINVAL);
	barrier(parent);
	expect_one_copy(staying, 1);
	expect_no_completion(leaving->recv_cq);
	idle_until_joined(parent);
}

TEST(multicast__reaches_each_member_once, .each = EACH_LINK)
{
	struct peer *members[] = {spawn(member_with_two_qps), spawn(member_with_two_qps)};
	struct endpoint *e = join_group();

	for (int round = 0; round < 2; round++) {
		for (size_t i = 0; i < COUNT(members); i++)
			barrier(members[i]);
		if (round)
			kill_peer(members[0]);
		fill_pattern(e->buffer, 500, round);
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .length = 500);
		expect_one_copy(e, round);
	}
}

TEST_PAIR(uc__sends_and_writes, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer, .type = IBV_QPT_UC);

	if (is_first(peer))
		fill_pattern(e->buffer, 20000, 1);
	post_receive(e, .length = 20000);
	expect_success(peer, e,
		       REQUEST(e, IBV_WR_RDMA_WRITE, .length = 20000,
			       .remote = e->remote.address + 30000));
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND, .length = 20000));
	if (!is_first(peer)) {
		expect_completion(e->recv_cq, IBV_WC_SUCCESS);
		expect_pattern(e->buffer, 20000, 1);
		expect_pattern(e->buffer + 30000, 20000, 1);
	}
}

TEST_PAIR(uc__drops_what_rc_would_refuse)
{
	struct endpoint *e = connect_to(peer, .type = IBV_QPT_UC);

	expect_success(peer, e, REQUEST(e, IBV_WR_SEND));
	expect_no_completion(e->recv_cq);
	expect_drop(peer, e, REQUEST(e, IBV_WR_RDMA_WRITE, .rkey = BAD_KEY));
	if (is_first(peer)) {
		kill_peer(peer);
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
		perform(e, IBV_WC_LOC_QP_OP_ERR, IBV_WR_RDMA_READ);
	}
}

static void join_and_idle(struct peer *parent)
{
	for (int i = 0; i < 32; i++)
		join_group();
	barrier(parent);
	idle_until_joined(parent);
}

TEST(multicast__forgets_dead_members_and_closed_contexts)
{
	struct endpoint *e = join_group(), *closed = join_group();

	assert_non_null(ibv_alloc_mw(closed->pd, IBV_MW_TYPE_1));
	assert_ok(ibv_close_device(closed->context));
	for (int i = 0; i < 3; i++) {
		struct peer *member = spawn(join_and_idle);

		barrier(member);
		kill_peer(member);
	}
	struct endpoint *late = join_group();

	fill_pattern(e->buffer, 500, 1);
	perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .length = 500);
	expect_one_copy(e, 1);
	expect_one_copy(late, 1);
}

TEST_PAIR(ud__burst_to_a_sleeping_receiver_loses_nothing)
{
	enum {
		BURST = 600,
		LENGTH = 1000,
		STRIDE = GRH_BYTES + LENGTH
	};
	struct endpoint *e = connect_to(peer, .type = IBV_QPT_UD, .depth = BURST, .cq_size = BURST,
					.size = BURST * STRIDE);

	for (size_t i = 0; i < BURST && !is_first(peer); i++)
		post_receive(e, .local = e->buffer + i * STRIDE, .length = STRIDE);
	barrier(peer);
	for (size_t i = 0; i < BURST && is_first(peer); i++) {
		fill_pattern(e->buffer, LENGTH, i);
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .length = LENGTH);
	}
	barrier(peer);
	for (size_t i = 0; i < BURST && !is_first(peer); i++) {
		expect_completion(e->recv_cq, IBV_WC_SUCCESS);
		expect_pattern(e->buffer + i * STRIDE + GRH_BYTES, LENGTH, i);
	}
}

TEST(ud__to_an_address_that_nobody_has_succeeds)
{
	struct endpoint *e = open_endpoint(.type = IBV_QPT_UD);

	e->remote = e->local;
	e->remote.lid = 0x777;
	advance_to(e, IBV_QPS_RTS);
	post_receive(e);
	perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
	expect_no_completion(e->recv_cq);
}

/* glibc's own, which unmap at once where a sanitizer's would not. */
void *__libc_malloc(size_t size);
void __libc_free(void *memory);

/* UCX frees the buffers of its UD receives, and only then destroys the QP. */
TEST(ud__qp_is_destroyed_after_the_buffer_of_an_unpolled_message_was_freed)
{
	enum {
		BYTES = 64 << 20 /* so that free unmaps it */
	};
	struct endpoint *e = open_endpoint(.type = IBV_QPT_UD);
	void *buffer = __libc_malloc(BYTES);
	struct ibv_mr *mr = register_memory(e->pd, buffer, 4096, IBV_ACCESS_LOCAL_WRITE);

	connect_locally(e, e);
	post_receive(e, .local = buffer, .length = 4096, .lkey = mr->lkey);
	perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
	__libc_free(buffer);
	assert_ok(ibv_destroy_qp(e->qp));
	assert_ok(ibv_dereg_mr(mr));
}
