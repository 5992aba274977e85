/* Single events of the transport, on the model's network and clock. */
#include "roce/model.h"
#include "support/harness.h"

#define BYTES (1 << 20)
#define TIMEOUT_14 (UINT64_C(4096) << 14)

#define connect_model(type, ...)                                    \
	set_up(type, (struct ibv_qp_attr){.path_mtu = IBV_MTU_1024, \
					  .timeout = 14,            \
					  .retry_cnt = 7,           \
					  .min_rnr_timer = 1,       \
					  .max_rd_atomic = 4,       \
					  __VA_ARGS__})

static struct node *const requester = &model.nodes[0], *const responder = &model.nodes[1];
static uint8_t *source, *target;
static struct ibv_mr *source_mr, *target_mr;

static void set_up(enum ibv_qp_type type, struct ibv_qp_attr attr)
{
	model_start();
	source_mr = model_register(source = map_pages(BYTES), BYTES, MODEL_ACCESS);
	target_mr = model_register(target = map_pages(BYTES), BYTES, MODEL_ACCESS);
	model_connect(type, attr);
}

static void request_at(enum ibv_wr_opcode opcode, uint32_t length, uint64_t offset)
{
	model_post(requester,
		   (struct ibv_send_wr){.opcode = opcode,
					.wr.rdma = {(uintptr_t)target + offset, target_mr->rkey}},
		   (struct ibv_sge){(uintptr_t)source, length, source_mr->lkey});
}

static void request(enum ibv_wr_opcode opcode, uint32_t length)
{
	request_at(opcode, length, 0);
}

static void offer_receive(uint32_t length)
{
	model_post_receive(responder, 0,
			   (struct ibv_sge){(uintptr_t)target, length, target_mr->lkey});
}

/* Gives how long it took. */
static uint64_t await(struct av_cq *cq, enum ibv_wc_status status)
{
	uint64_t start = model.now;
	struct ibv_wc wc;

	while (!av_cq_poll(&cq->ibv, 1, &wc))
		assert_true(model_step() && model.now < start + 60 * AV_SECOND);
	assert_int_equal(wc.status, status);
	return model.now - start;
}

TEST(partition__fails_when_the_timeout_says)
{
	connect_model(IBV_QPT_RC, .retry_cnt = 3);
	model.weather.loss = 1000;
	request(IBV_WR_RDMA_WRITE, 5000);
	request(IBV_WR_RDMA_READ, 8);
	assert_int_equal(await(requester->send_cq, IBV_WC_RETRY_EXC_ERR), 4 * TIMEOUT_14);
	await(requester->send_cq, IBV_WC_WR_FLUSH_ERR);
}

TEST(partition__with_timeout_0_lasts_until_it_heals)
{
	connect_model(IBV_QPT_RC, .timeout = 0);
	model.weather.loss = 1000;
	request(IBV_WR_RDMA_WRITE, 8);
	for (uint64_t end = model.now + 100 * AV_SECOND; model.now < end;)
		assert_true(model_step());
	expect_stderr(NULL, "wire-silence");
	model.weather.loss = 0;
	await(requester->send_cq, IBV_WC_SUCCESS);
}

TEST(probes__do_not_pass_for_long_round_trips)
{
	uint64_t total = 0;

	connect_model(IBV_QPT_RC);
	model.weather.loss = 150;
	for (unsigned i = 0; i < 1000; i++) {
		request(IBV_WR_RDMA_WRITE, 8);
		total += await(requester->send_cq, IBV_WC_SUCCESS);
	}
	assert_in_range(total, 0, AV_SECOND);
}

TEST(rnr__waits_the_responders_time_and_gives_up)
{
	connect_model(IBV_QPT_RC, .rnr_retry = 2, .min_rnr_timer = 18);
	request(IBV_WR_SEND, 8);
	assert_in_range(await(requester->send_cq, IBV_WC_RNR_RETRY_EXC_ERR), 10240 * AV_MICROSECOND,
			10400 * AV_MICROSECOND);
	assert_int_equal(requester->packets_sent, 3);
	expect_stderr(NULL, "[wire-no-receive]");
}

TEST(nak__for_a_range_fails_that_request_and_no_earlier_one)
{
	connect_model(IBV_QPT_RC);
	memset(source, 1, 4096);
	request(IBV_WR_RDMA_WRITE, 8);
	request_at(IBV_WR_RDMA_WRITE, 4096, BYTES - 4095);
	await(requester->send_cq, IBV_WC_SUCCESS);
	await(requester->send_cq, IBV_WC_REM_ACCESS_ERR);
	expect_filled(target + BYTES - 4096, 4096, 0);
	expect_stderr(NULL, "wire-access");
}

TEST(nak__for_a_short_receive_fails_both_ends)
{
	connect_model(IBV_QPT_RC);
	offer_receive(2000);
	request(IBV_WR_SEND, 3000);
	await(requester->send_cq, IBV_WC_REM_INV_REQ_ERR);
	await(responder->recv_cq, IBV_WC_LOC_LEN_ERR);
	expect_stderr(NULL, "[wire-invalid]");
}

static void expect_invalid(struct av_packet packet, const char *code)
{
	connect_model(IBV_QPT_RC);
	packet.address = (uintptr_t)target;
	packet.rkey = target_mr->rkey;
	packet.payload = source;
	model_inject(responder, &packet);
	assert_int_equal(av_load(&responder->qp->state), IBV_QPS_ERR);
	expect_stderr(NULL, code);
}

TEST(nak__for_a_middle_without_a_first)
{
	expect_invalid((struct av_packet){AV_RC | (AV_OP_WRITE_FIRST + 1), .length = 1024},
		       "[wire-order]");
}

TEST(nak__for_a_first_packet_that_is_not_full)
{
	expect_invalid(
		(struct av_packet){AV_RC | AV_OP_WRITE_FIRST, .length = 512, .dma_length = 4096},
		"[wire-packet-size]");
}

TEST(nak__for_more_than_was_announced)
{
	expect_invalid(
		(struct av_packet){AV_RC | AV_OP_WRITE_FIRST, .length = 1024, .dma_length = 8},
		"[wire-length]");
}

static void answer_write(uint8_t operation, uint8_t syndrome, enum ibv_wc_status status,
			 const char *code)
{
	connect_model(IBV_QPT_RC, .retry_cnt = 0);
	model.weather.loss = 1000;
	request(IBV_WR_RDMA_WRITE, 8);
	model_inject(requester, &(struct av_packet){AV_RC | operation, .syndrome = syndrome});
	await(requester->send_cq, status);
	expect_stderr(NULL, code);
}

TEST(answer__of_a_failed_responder)
{
	answer_write(AV_OP_ACK, AV_SYNDROME_OPERATION, IBV_WC_REM_OP_ERR, "[wire-operation]");
}

TEST(answer__of_the_wrong_kind)
{
	answer_write(AV_OP_ATOMIC_ACK, AV_SYNDROME_ACK, IBV_WC_BAD_RESP_ERR, "[wire-bad-response]");
}

TEST(answer__of_a_loss_without_retries)
{
	answer_write(AV_OP_ACK, AV_SYNDROME_SEQUENCE, IBV_WC_RETRY_EXC_ERR, "[wire-loss]");
}

TEST(acks__are_coalesced_and_nothing_is_resent_on_a_good_network)
{
	connect_model(IBV_QPT_RC);
	request(IBV_WR_RDMA_WRITE, BYTES);
	await(requester->send_cq, IBV_WC_SUCCESS);
	assert_int_equal(requester->packets_sent, BYTES / 1024);
	assert_in_range(responder->packets_sent, 1, BYTES / 1024 / 8);
}

TEST(window__bounds_a_first_burst_and_shrinks_for_a_notice)
{
	connect_model(IBV_QPT_RC);
	request(IBV_WR_RDMA_WRITE, BYTES);
	assert_int_equal(requester->packets_sent, AV_FIRST_WINDOW);
	av_flow_notify_congestion(&responder->flow, &responder->outbox, model.now);
	av_outbox_flush(&responder->outbox);
	while (requester->flow.requester.window.size == AV_FIRST_WINDOW)
		assert_true(model_step());
	assert_in_range(requester->flow.requester.window.size, AV_MIN_WINDOW, AV_FIRST_WINDOW - 1);
	await(requester->send_cq, IBV_WC_SUCCESS);
}

TEST(write__stores_its_final_word_whole_when_two_packets_share_it)
{
	connect_model(IBV_QPT_RC);
	memset(source, 1, 1028);
	request_at(IBV_WR_RDMA_WRITE, 1028, 4);
	assert_true(model_step());
	assert_int_equal(target[4], 1);
	expect_filled(target + 1024, 8, 0);
	await(requester->send_cq, IBV_WC_SUCCESS);
	expect_filled(target + 4, 1028, 1);
}

/* Leaves the range accepted, and a small WRITE in flight. */
static void begin_stream(uint32_t length, uint64_t offset)
{
	request_at(IBV_WR_RDMA_WRITE, length, offset);
	await(requester->send_cq, IBV_WC_SUCCESS);
	request_at(IBV_WR_RDMA_WRITE, 8, offset);
}

TEST(stream__sends_an_accepted_range_as_a_write_for_each_packet)
{
	connect_model(IBV_QPT_RC);
	begin_stream(8192, 0);
	fill_pattern(source, 5000, 1);
	request_at(IBV_WR_RDMA_WRITE, 5000, 100);
	await(requester->send_cq, IBV_WC_SUCCESS);
	await(requester->send_cq, IBV_WC_SUCCESS);
	expect_pattern(target + 100, 5000, 1);
	assert_int_equal(responder->flow.responder.msn, 2 + 5);
}

TEST(stream__writes_nothing_of_a_range_that_is_refused)
{
	connect_model(IBV_QPT_RC);
	begin_stream(8192, BYTES - 8192);
	memset(source, 1, 4096);
	request_at(IBV_WR_RDMA_WRITE, 4096, BYTES - 4095);
	await(requester->send_cq, IBV_WC_SUCCESS);
	await(requester->send_cq, IBV_WC_REM_ACCESS_ERR);
	expect_filled(target + BYTES - 4096, 4096, 0);
}

TEST(stream__keeps_a_final_word_whole_that_two_packets_share)
{
	connect_model(IBV_QPT_RC);
	begin_stream(8192, 0);
	memset(source, 1, 1028);
	request_at(IBV_WR_RDMA_WRITE, 1028, 4);
	while (!target[4])
		assert_true(model_step());
	expect_filled(target + 1024, 8, 0);
}

TEST(stream__goes_on_by_its_acks_after_a_whole_burst)
{
	connect_model(IBV_QPT_RC, .path_mtu = IBV_MTU_256);
	requester->flow.requester.window.size = AV_MAX_WINDOW;
	request(IBV_WR_RDMA_WRITE, BYTES);
	assert_true(av_flow_is_clocked(&requester->flow));
	assert_true(requester->deadline > model.now);
	await(requester->send_cq, IBV_WC_SUCCESS);
	assert_int_equal(requester->packets_sent, BYTES / 256);
}

TEST(halt__still_acknowledges_what_has_completed)
{
	connect_model(IBV_QPT_RC);
	offer_receive(8);
	av_lock(&responder->qp->lock);
	av_flow_receive(&responder->flow, &responder->outbox,
			&(struct av_packet){.opcode = AV_OP_SEND_ONLY, .ack_request = true},
			model.now);
	av_qp_enter_error(responder->qp);
	av_outbox_flush(&responder->outbox);
	av_unlock(&responder->qp->lock);
	assert_int_equal(responder->packets_sent, 1);
}

TEST(uc__delivers_whole_messages_or_nothing)
{
	unsigned delivered = 0;
	struct ibv_wc wc;

	connect_model(IBV_QPT_UC);
	model.weather.loss = 100;
	offer_receive(4096);
	for (unsigned i = 0; i < 1000; i++) {
		fill_pattern(source, 3000, i);
		request(IBV_WR_SEND, 3000);
		await(requester->send_cq, IBV_WC_SUCCESS);
		while (model_step())
			continue;
		if (!av_cq_poll(&responder->recv_cq->ibv, 1, &wc))
			continue;
		assert_int_equal(wc.byte_len, 3000);
		expect_pattern(target, 3000, i);
		offer_receive(4096);
		delivered++;
	}
	assert_in_range(delivered, 670, 790); /* 0.9 cubed */
	assert_int_equal(responder->packets_sent, 0);
	expect_stderr(NULL, "[wire-gap]");
}
