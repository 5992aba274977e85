/* Hand-built WQEs on verbs queues. The second process of a pair uses only verbs calls. */
#include <dirent.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "mlx5/expect.h"

#define PLAIN "ANYVERBS_AS=anyverbs"

static struct endpoint *loop(struct endpoint *e)
{
	e->remote = e->local;
	advance_to(e, IBV_QPS_RTS);
	return e;
}

static void begin_remote(struct wqe *wqe, struct hand *hand, struct endpoint *e, uint8_t opcode,
			 size_t offset)
{
	wqe_begin(wqe, hand, opcode, 0);
	wqe_remote(wqe, e->remote.address + offset, e->remote.rkey);
}

static void plain_target(struct peer *parent)
{
	struct endpoint *e = connect_to(parent);

	post_receive(e, .local = e->buffer + 1000, .length = 1000);
	post_receive(e, .length = 0);
	struct ibv_wc wc = expect_completion(e->recv_cq, IBV_WC_SUCCESS);

	assert_int_equal(wc.byte_len, 700);
	assert_int_equal(wc.imm_data, htobe32(0x01020304));
	expect_pattern(e->buffer + 1000, 700, 5);
	wc = expect_completion(e->recv_cq, IBV_WC_SUCCESS);
	assert_int_equal(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
	expect_pattern(e->buffer + 4000, 700, 5);
	perform(e, IBV_WC_SUCCESS, IBV_WR_SEND_WITH_IMM, .local = e->buffer + 4000, .length = 300,
		.immediate = htobe32(77), .flags = IBV_SEND_SIGNALED | IBV_SEND_SOLICITED);
	barrier(parent);
}

TEST(rings__talk_to_a_plain_qp, .each = EACH_MEMORY | EACH_LINK)
{
	struct peer *target = spawn_with(plain_target, PLAIN);
	struct endpoint *e = connect_to(target);
	struct hand *hand = expose_qp(e->qp);
	struct wqe wqe;

	fill_pattern(e->buffer, 700, 5);
	hand_receive(hand, e->buffer + 8000, 300, e->mr->lkey);
	wqe_begin(&wqe, hand, MLX5_OPCODE_SEND_IMM, 0);
	wqe.control.imm = htobe32(0x01020304);
	wqe_inline(&wqe, e->buffer, 90);
	wqe_data(&wqe, e->buffer + 90, 10, e->mr->lkey);
	wqe_data(&wqe, e->buffer + 100, 600, e->mr->lkey);
	struct mlx5_cqe64 cqe = run(hand, &wqe);

	assert_int_equal(be32toh(cqe.sop_drop_qpn), MLX5_OPCODE_SEND_IMM << 24 | e->qp->qp_num);

	begin_remote(&wqe, hand, e, MLX5_OPCODE_RDMA_WRITE_IMM, 4000);
	wqe_inline(&wqe, e->buffer, 700);
	run(hand, &wqe);

	begin_remote(&wqe, hand, e, MLX5_OPCODE_RDMA_READ, 4000);
	wqe_data(&wqe, e->buffer + 2000, 1, e->mr->lkey);
	wqe_data(&wqe, e->buffer + 2001, 699, e->mr->lkey);
	assert_int_equal(be32toh(run(hand, &wqe).byte_cnt), 700);
	expect_pattern(e->buffer + 2000, 700, 5);

	cqe = expect_cqe(hand->recv_cq, MLX5_CQE_RESP_SEND_IMM, 0);
	assert_int_equal(be32toh(cqe.byte_cnt), 300);
	assert_int_equal(be32toh(cqe.imm_inval_pkey), 77);
	assert_true(mlx5dv_get_cqe_se(&cqe));
	expect_pattern(e->buffer + 8000, 300, 5);
	barrier(target);
	assert_string_equal(stderr_of(NULL), "");
}

/* Sizes of 1 to 4 blocks cross the ring's end in every way, and the counters pass 65536. */
TEST(rings__wrap_around)
{
	struct endpoint *e = loop(open_endpoint(.depth = 16, .sges = 1, .cq_size = 15));
	struct hand *hand = expose_qp(e->qp);
	uint8_t bytes[220];
	struct wqe wqe;

	for (unsigned round = 0; hand->sent < 66000; round++) {
		uint32_t lengths[12];

		for (size_t i = 0; i < 12; i++) {
			uint16_t index = (uint16_t)hand->sent;

			lengths[i] = 1 + (uint32_t)random_below(sizeof(bytes));
			fill_pattern(bytes, lengths[i], round + i);
			begin_remote(&wqe, hand, e, MLX5_OPCODE_RDMA_WRITE, i * 256);
			wqe_inline(&wqe, bytes, lengths[i]);
			wqe.control.fm_ce_se = i == 11 ? MLX5_WQE_CTRL_CQ_UPDATE : 0;
			hand_write(hand, &wqe);
			if (i < 11)
				continue;
			hand_record(hand, (uint16_t)hand->sent);
			hand_ring(hand, &wqe);
			expect_cqe(hand->send_cq, MLX5_CQE_REQ, index);
		}
		for (size_t i = 0; i < 12; i++)
			expect_pattern(e->buffer + i * 256, lengths[i], round + i);
	}
	assert_string_equal(stderr_of(NULL), "");
}

TEST(rings__give_every_cqe_of_a_burst_in_order)
{
	struct endpoint *e = loop(open_endpoint(.cq_size = 127));
	struct hand *hand = expose_qp(e->qp);
	struct wqe wqe;

	for (int round = 0; round < 50; round++) {
		uint16_t first = (uint16_t)hand->sent;

		for (uint64_t left = 1 + random_below(128); left; left--) {
			begin_remote(&wqe, hand, e, MLX5_OPCODE_RDMA_WRITE, 4096);
			wqe_data(&wqe, e->buffer, random_below(40) ? 8 : 4096, e->mr->lkey);
			hand_write(hand, &wqe);
		}
		hand_record(hand, hand->sent);
		hand_ring(hand, &wqe);
		while (first != hand->sent)
			expect_cqe(hand->send_cq, MLX5_CQE_REQ, first++);
	}
}

TEST_PAIR(rings__xrc)
{
	struct endpoint *e =
		connect_to(peer, .type = is_first(peer) ? IBV_QPT_XRC_SEND : IBV_QPT_XRC_RECV);
	struct wqe wqe;

	if (!is_first(peer)) {
		post_receive(e, .id = 5);
		assert_int_equal(expect_completion(e->recv_cq, IBV_WC_SUCCESS).wr_id, 5);
		assert_string_equal((char *)e->buffer, "xrc");
		return;
	}
	struct hand *hand = expose_qp(e->qp);

	wqe_begin(&wqe, hand, MLX5_OPCODE_SEND, 0);
	wqe_add(&wqe, (__be32[4]){htobe32(e->remote.srqn)}, 16);
	wqe_inline(&wqe, "xrc", 4);
	run(hand, &wqe);
}

TEST(thread__is_not_pinned_with_the_program)
{
	struct endpoint *e = loop(open_endpoint());
	cpu_set_t all, one, theirs;
	unsigned pinned = 0;

	assert_ok(sched_getaffinity(0, sizeof(all), &all));
	if (CPU_COUNT(&all) < 2)
		skip_because("there is only one CPU");
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	assert_ok(sched_setaffinity(0, sizeof(one), &one));
	run_nop(expose_qp(e->qp));
	DIR *threads = opendir("/proc/self/task");

	for (const struct dirent *entry; (entry = readdir(threads));) {
		pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);

		if (thread && !sched_getaffinity(thread, sizeof(theirs), &theirs))
			pinned += CPU_COUNT(&theirs) == 1;
	}
	closedir(threads);
	assert_int_equal(pinned, 1);
}

static void run_atomic(struct hand *hand, struct endpoint *e, uint8_t opcode, uint8_t opmod,
		       const void *operands, size_t size)
{
	struct wqe wqe;

	wqe_begin(&wqe, hand, opcode, opmod);
	wqe_remote(&wqe, e->remote.address + (opmod == 8 ? 8 : 0), e->remote.rkey);
	wqe_add(&wqe, operands, size);
	wqe_data(&wqe, e->buffer + 64, opmod == 8 ? 4 : 8, e->mr->lkey);
	run(hand, &wqe);
}

TEST_PAIR(rings__atomics, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer);
	uint64_t *words = (uint64_t *)e->buffer, *old = &words[8];

	if (!is_first(peer)) {
		barrier(peer);
		assert_int_equal(words[0], 0xaa00000000000000);
		assert_int_equal(*(uint32_t *)&words[1], 0x123400ff);
		assert_int_equal(((uint32_t *)&words[1])[1], 0);
		return;
	}
	struct hand *hand = expose_qp(e->qp);

	run_atomic(hand, e, MLX5_OPCODE_ATOMIC_FA, 0, (__be64[2]){htobe64(5)}, 16);
	run_atomic(hand, e, MLX5_OPCODE_ATOMIC_CS, 0, (__be64[]){htobe64(0x1ff), htobe64(5)}, 16);
	assert_int_equal(*old, 5);
	/* The carry out of the low byte is dropped. */
	run_atomic(hand, e, MLX5_OPCODE_ATOMIC_MASKED_FA, 9, (__be64[]){htobe64(1), htobe64(0x80)},
		   16);
	run_atomic(hand, e, MLX5_OPCODE_ATOMIC_MASKED_CS, 9,
		   (__be64[]){htobe64(0xaabb000000000000), htobe64(0x7700),
			      htobe64(0xff0000000000ff00), htobe64(0xff)},
		   32);
	assert_int_equal(*old, 0x100);

	run_atomic(hand, e, MLX5_OPCODE_ATOMIC_MASKED_FA, 8, (__be32[4]){htobe32(0x12345678)}, 16);
	run_atomic(hand, e, MLX5_OPCODE_ATOMIC_MASKED_CS, 8,
		   (__be32[]){htobe32(0xff), htobe32(0x78), htobe32(0xffff), htobe32(0xff)}, 16);
	assert_int_equal(be32toh(*(__be32 *)old), 0x12345678);
	barrier(peer);
}

TEST(rings__datagrams, .each = EACH_LINK)
{
	struct endpoint *e = open_endpoint(.type = IBV_QPT_UD, .sges = 1),
			*other = open_endpoint(.type = IBV_QPT_UD, .sges = 1);
	struct mlx5dv_ah ah = {0};
	struct wqe wqe;

	connect_locally(e, other);
	struct hand *hand = expose_qp(e->qp), *receiver = expose_qp(other->qp);

	assert_int_equal(receiver->receive_stride, 16);
	assert_ok(mlx5dv_init_obj(&(struct mlx5dv_obj){.ah = {e->ah, &ah}}, MLX5DV_OBJ_AH));
	for (uint16_t compact = 0; compact <= (e->local.lid != 0); compact++) {
		struct mlx5_wqe_av vector = *ah.av;

		vector.key.qkey.qkey = htobe32(DEFAULT_QKEY);
		vector.dqp_dct = htobe32(other->qp->qp_num | (compact ? 0 : MLX5_EXTENDED_UD_AV));
		fill_pattern(e->buffer, 100, compact);
		hand_receive(receiver, other->buffer, 140, other->mr->lkey);
		wqe_begin(&wqe, hand, MLX5_OPCODE_SEND, 0);
		wqe_add(&wqe, &vector, compact ? 16 : sizeof(vector));
		wqe_data(&wqe, e->buffer, 100, e->mr->lkey);
		run(hand, &wqe);
		struct mlx5_cqe64 cqe = expect_cqe(receiver->recv_cq, MLX5_CQE_RESP_SEND, compact);

		assert_int_equal(be32toh(cqe.byte_cnt), 140);
		assert_int_equal(be32toh(cqe.flags_rqpn) & 0xf0ffffff,
				 (e->local.lid ? 0 : 1 << 28) | e->qp->qp_num);
		assert_int_equal(be16toh(cqe.slid), e->local.lid);
		expect_pattern(other->buffer + GRH_BYTES, 100, compact);
	}
}

TEST(srq__follows_the_links)
{
	static const uint16_t order[] = {0, 5, 2, 7, 1};
	struct endpoint *e = loop(open_endpoint(.with_srq = true, .depth = 7, .sges = 1));
	struct hand *hand = expose_qp(e->qp);
	struct mlx5dv_srq srq = {.comp_mask = MLX5DV_SRQ_MASK_SRQN};
	struct wqe wqe;

	assert_ok(mlx5dv_init_obj(&(struct mlx5dv_obj){.srq = {e->srq, &srq}}, MLX5DV_OBJ_SRQ));
	assert_true(srq.head == 0 && srq.tail == 7 && srq.stride == 32 && srq.srqn &&
		    !hand->receive_count);
	for (size_t i = 0; i < 4; i++) {
		struct mlx5_wqe_srq_next_seg *next =
			(void *)((uint8_t *)srq.buf + (size_t)order[i] * srq.stride);

		next->next_wqe_index = htobe16(order[i + 1]);
		mlx5dv_set_data_seg((void *)(next + 1), 8, e->mr->lkey,
				    (uintptr_t)e->buffer + order[i] * 8UL);
	}
	__atomic_store_n(srq.dbrec, htobe32(4), __ATOMIC_RELEASE);
	for (uint64_t i = 0; i < 4; i++) {
		wqe_begin(&wqe, hand, MLX5_OPCODE_SEND, 0);
		wqe_inline(&wqe, &(uint64_t){100 + i}, 8);
		run(hand, &wqe);
		expect_cqe(hand->recv_cq, MLX5_CQE_RESP_SEND, order[i]);
		assert_int_equal(((uint64_t *)e->buffer)[order[i]], 100 + i);
	}
}

/* Hardware would never answer RNR here, since the record was stored before the SEND. */
TEST_PAIR(receives__count_as_posted_at_once)
{
	struct endpoint *e = connect_to(peer, .rnr_retry = 0);
	struct hand *hand = is_first(peer) ? expose_qp(e->qp) : NULL;

	for (uint16_t round = 0; round < 100; round++) {
		if (hand)
			hand_receive(hand, e->buffer, 8, e->mr->lkey);
		barrier(peer);
		if (hand)
			expect_cqe(hand->recv_cq, MLX5_CQE_RESP_SEND, round);
		else
			perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
	}
}

TEST(verbs_calls__and_hands_share_a_qp)
{
	struct endpoint *e = loop(open_endpoint());
	struct wqe wqe;

	post_receive(e, .id = 21, .local = e->buffer + 64, .length = 8);
	post(e, IBV_WR_RDMA_WRITE, .id = 11, .remote = e->remote.address + 8);
	struct hand *hand = expose_qp(e->qp);

	/* What was posted before the rings were asked for is in them. */
	begin_remote(&wqe, &(struct hand){.number = hand->number}, e, MLX5_OPCODE_RDMA_WRITE, 8);
	wqe_data(&wqe, e->buffer, 8, e->mr->lkey);
	memset(wqe.bytes + 28, 0, 4);
	assert_memory_equal(hand->sends, wqe.bytes, wqe.size);
	assert_true(hand->sent == 1 && hand->received == 1);
	expect_cqe(hand->send_cq, MLX5_CQE_REQ, 0);

	wqe_begin(&wqe, hand, MLX5_OPCODE_SEND, 0);
	wqe_inline(&wqe, "by hand", 8);
	hand_post(hand, &wqe);
	hand_receive(hand, e->buffer + 128, 8, e->mr->lkey);
	post(e, IBV_WR_SEND, .id = 12, .local = e->buffer + 64);
	assert_int_equal(expect_completion(e->send_cq, IBV_WC_SUCCESS).wr_id, 1);
	assert_int_equal(expect_completion(e->send_cq, IBV_WC_SUCCESS).wr_id, 12);
	assert_int_equal(expect_completion(e->recv_cq, IBV_WC_SUCCESS).wr_id, 21);
	assert_int_equal(expect_completion(e->recv_cq, IBV_WC_SUCCESS).wr_id, 1);
	assert_string_equal((char *)e->buffer + 64, "by hand");
	assert_int_equal(be32toh(hand->record[MLX5_SND_DBR]), 3);
}

TEST(verbs_calls__alone_start_no_thread)
{
	struct endpoint *e = loop(open_endpoint());

	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	unsigned threads = count_entries("/proc/self/task");

	expose_qp(e->qp);
	assert_int_equal(count_entries("/proc/self/task"), threads + 1);
	close_endpoint(e);
	wait_until(count_entries("/proc/self/task") == threads);
}

TEST(rings__start_over_after_a_reset)
{
	struct endpoint *e = loop(open_endpoint());
	struct hand *hand = expose_qp(e->qp);

	run_nop(hand);
	hand_receive(hand, e->buffer, 8, e->mr->lkey);
	force_state(e->qp, IBV_QPS_ERR);
	struct mlx5_cqe64 cqe = expect_cqe(hand->recv_cq, MLX5_CQE_RESP_ERR, 0);

	assert_int_equal(cqe_syndrome(&cqe), MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
	force_state(e->qp, IBV_QPS_RESET);
	assert_true(!hand->record[0] && !hand->record[1]);
	hand->sent = 0;
	advance_to(e, IBV_QPS_RTS);
	sleep_ms(60);
	run_nop(hand);
	assert_null(strstr(stderr_of(NULL), "doorbell"));
}

TEST(cq__of_128_byte_entries, .env = "MLX5_CQE_SIZE=128")
{
	struct hand *hand = expose_qp(loop(open_endpoint(.cq_size = 3))->qp);

	assert_true(hand->send_cq->stride == 128 && hand->send_cq->count == 4);
	for (int i = 0; i < 10; i++)
		run_nop(hand);
}

TEST(cq__overruns_unless_the_record_advances)
{
	struct endpoint *e = loop(open_endpoint(.cq_size = 3));
	struct hand *hand = expose_qp(e->qp);
	struct wqe wqe;

	for (int i = 0; i < 5; i++) {
		wqe_begin(&wqe, hand, MLX5_OPCODE_NOP, 0);
		hand_post(hand, &wqe);
	}
	wait_until(is_readable(e->context->async_fd, 0));
	expect_stderr(NULL, "cq-overrun");
}

TEST(cq__is_armed_by_doorbell)
{
	struct endpoint *e = loop(open_endpoint(.with_channel = true));
	struct hand *hand = expose_qp(e->qp);
	struct wqe wqe;

	hand_arm(hand->send_cq, false);
	assert_false(is_readable(e->channel->fd, QUIET_MS));
	run_nop(hand);
	assert_ptr_equal(next_notification(e->channel), e->send_cq);
	run_nop(hand);
	assert_false(is_readable(e->channel->fd, QUIET_MS));

	/* An entry beyond the arming's index fires it at once. */
	post(e, IBV_WR_RDMA_WRITE);
	sleep_ms(QUIET_MS);
	hand_arm(hand->send_cq, false);
	assert_ptr_equal(next_notification(e->channel), e->send_cq);

	hand->sent++;
	hand_arm(hand->recv_cq, true);
	for (uint8_t solicited = 0; solicited < 2; solicited++) {
		assert_false(is_readable(e->channel->fd, QUIET_MS));
		hand_receive(hand, e->buffer, 8, e->mr->lkey);
		wqe_begin(&wqe, hand, MLX5_OPCODE_SEND, 0);
		wqe.control.fm_ce_se = solicited ? MLX5_WQE_CTRL_SOLICITED : 0;
		hand_post(hand, &wqe);
		expect_cqe(hand->recv_cq, MLX5_CQE_RESP_SEND, solicited);
	}
	assert_ptr_equal(next_notification(e->channel), e->recv_cq);
}

TEST(cq__is_armed_though_another_overwrites_its_first_doorbell)
{
	struct endpoint *e = loop(open_endpoint(.with_channel = true));
	struct hand *hand = expose_qp(e->qp);
	_Alignas(8) uint8_t lost[64];

	hand->send_cq->uar = lost;
	hand_arm(hand->send_cq, false);
	run_nop(hand);
	assert_ptr_equal(next_notification(e->channel), e->send_cq);
}

TEST(cq__keeps_others_entries_through_destroy_and_resize)
{
	struct endpoint *e = loop(open_endpoint(.cq_size = 7)),
			*gone = loop(open_endpoint(.beside = e));

	for (int i = 0; i < 5; i++)
		perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	for (uint64_t id = 0; id < 6; id++)
		post(id % 2 ? gone : e, IBV_WR_RDMA_WRITE, .id = id);
	assert_int_equal(ibv_resize_cq(e->send_cq, 3), EINVAL);
	assert_ok(ibv_destroy_qp(gone->qp));
	assert_ok(ibv_resize_cq(e->send_cq, 3));
	struct hand_cq *cq = expose_cq(e->send_cq);

	assert_int_equal(cq->count, 4);
	expect_cqe(cq, MLX5_CQE_REQ, 5);
	assert_int_equal(expect_completion(e->send_cq, IBV_WC_SUCCESS).wr_id, 2);
	assert_int_equal(expect_completion(e->send_cq, IBV_WC_SUCCESS).wr_id, 4);
	expect_no_completion(e->send_cq);
}

TEST(clock__turns_a_cqe_timestamp_into_wall_time)
{
	struct endpoint *e = loop(open_endpoint());
	struct hand *hand = expose_qp(e->qp);
	struct mlx5dv_clock_info clock;
	struct wqe wqe;
	time_t before = time(NULL);

	wqe_begin(&wqe, hand, MLX5_OPCODE_NOP, 0);
	uint64_t stamp = be64toh(run(hand, &wqe).timestamp);

	assert_ok(mlx5dv_get_clock_info(e->context, &clock));
	assert_in_range(mlx5dv_ts_to_ns(&clock, stamp) / 1000000000, before, time(NULL) + 1);
}

#ifndef __SANITIZE_THREAD__ /* which cannot start threads in a forked child */
TEST(fork__child_has_rings_of_its_own)
{
	struct endpoint *e = loop(open_endpoint());
	struct hand *hand = expose_qp(e->qp);
	int status;

	run_nop(hand);
	pid_t child = fork();

	if (!child) {
		assert_int_equal(try_post(e, IBV_WR_RDMA_WRITE), EINVAL);
		run_nop(expose_qp(loop(open_endpoint())->qp));
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	run_nop(hand);
}
#endif

TEST(direct_calls__are_refused_without_the_option, .env = PLAIN)
{
	struct endpoint *e = open_endpoint();
	struct mlx5dv_qp out = {0};

	assert_false(mlx5dv_is_supported(e->context->device));
	assert_errno(!mlx5dv_open_device(e->context->device, NULL), EOPNOTSUPP);
	assert_int_equal(mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {e->qp, &out}}, MLX5DV_OBJ_QP),
			 EOPNOTSUPP);
}
