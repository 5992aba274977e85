/* A process is killed or stopped in mid-transfer, and the others carry on. */
#include "verbs/common.h"

#define BULK (1 << 20)

/* Keeps receives posted until the parent speaks or goes. */
static void serve(struct peer *parent)
{
	struct endpoint *e = connect_to(parent, .size = BULK);
	struct ibv_wc wc;

	for (int i = 0; i < 32; i++)
		post_receive(e);
	while (!is_readable(parent->socket, 1))
		while (ibv_poll_cq(e->recv_cq, 1, &wc) == 1 && wc.status == IBV_WC_SUCCESS)
			post_receive(e);
}

static struct request any_request(const struct endpoint *e, uint64_t id)
{
	const enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_WRITE, IBV_WR_SEND, IBV_WR_RDMA_READ,
					      IBV_WR_ATOMIC_FETCH_AND_ADD};

	return REQUEST(e, opcodes[id % 4], .id = id, .length = id % 4 == 3 || id % 3 ? 8 : BULK);
}

/* Posts until something fails, and returns that status. Every request completes once, in order. */
static enum ibv_wc_status work_until_failure(const struct endpoint *e, uint64_t id)
{
	enum {
		WINDOW = 8
	};
	struct ibv_wc wc = {0};
	uint64_t completed = id, deadline = now_ms() + TIMEOUT_MS;

	while (wc.status == IBV_WC_SUCCESS && now_ms() < deadline) {
		while (id < completed + WINDOW)
			assert_ok(post_request(e, any_request(e, id++)));
		wc = next_completion(e->send_cq);
		assert_int_equal(wc.wr_id, completed++);
	}
	while (wc.status != IBV_WC_SUCCESS && completed < id)
		assert_int_equal(expect_completion(e->send_cq, IBV_WC_WR_FLUSH_ERR).wr_id,
				 completed++);
	return wc.status;
}

static void expect_service(const struct endpoint *e)
{
	for (uint64_t id = 0; id < 12; id++) {
		assert_ok(post_request(e, any_request(e, id)));
		assert_int_equal(expect_completion(e->send_cq, IBV_WC_SUCCESS).wr_id, id);
	}
}

/* Leaves unsignalled work in flight. */
static void start_transfers(const struct endpoint *e)
{
	for (uint64_t id = 0; id < 12; id++) {
		struct request request = any_request(e, id);

		request.flags = 0;
		assert_ok(post_request(e, request));
	}
}

TEST(target__killed_fails_its_qp_and_no_other, .each = EACH_MEMORY)
{
	struct peer *victim = spawn(serve), *bystander = spawn(serve);
	struct endpoint *failing = connect_to(victim, .size = BULK, MEDIUM_TIMEOUT);
	struct endpoint *healthy = connect_to(bystander, .beside = failing);
	struct ibv_wc wc;

	expect_service(failing);
	start_transfers(failing);
	kill_peer(victim);
	post(failing, IBV_WR_SEND, .id = 100);
	post(healthy, IBV_WR_RDMA_WRITE, .id = 200);
	for (int pending = 2; pending; pending -= wc.wr_id >= 100) {
		wc = next_completion(failing->send_cq);
		assert_true(wc.qp_num == failing->qp->qp_num || wc.status == IBV_WC_SUCCESS);
	}
	if (state_of(failing->qp) != IBV_QPS_ERR)
		assert_int_equal(work_until_failure(failing, 0), IBV_WC_RETRY_EXC_ERR);
	expect_service(healthy);
}

static void connect_and_exit(struct peer *parent)
{
	connect_to(parent, .size = BULK);
	hear_number(parent);
}

TEST(target__gone_is_noticed_by_a_requester_that_only_writes, .each = EACH_MEMORY)
{
	struct peer *target = spawn(connect_and_exit);
	struct endpoint *e = connect_to(target, MEDIUM_TIMEOUT);
	enum ibv_wc_status status;

	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	tell_number(target, 0);
	join(target);
	wait_until((post(e, IBV_WR_RDMA_WRITE), status = next_completion(e->send_cq).status));
	assert_int_equal(status, IBV_WC_RETRY_EXC_ERR);
}

TEST(target__stopped_delays_only_its_own_qp, .each = EACH_MEMORY)
{
	struct peer *sleeper = spawn(serve), *bystander = spawn(serve);
	struct endpoint *delayed = connect_to(sleeper, .size = BULK);
	struct endpoint *healthy = connect_to(bystander, .beside = delayed);

	start_transfers(delayed);
	stop_peer(sleeper);
	start_transfers(delayed);
	expect_service(healthy);
	continue_peer(sleeper);
	expect_service(delayed);
}

TEST(target__stopped_for_longer_than_the_timeout_fails_nothing, .env = "ANYVERBS_MEMORY=copy")
{
	struct peer *sleeper = spawn(serve);
	struct endpoint *e = connect_to(sleeper, .size = BULK, SHORT_TIMEOUT);

	stop_peer(sleeper);
	post(e, IBV_WR_RDMA_WRITE);
	expect_stderr(NULL, "peer-stopped");
	sleep_ms(1500);
	continue_peer(sleeper);
	expect_completion(e->send_cq, IBV_WC_SUCCESS);
}

/* Message n is full of the byte n, and says n in its immediate. */
static void send_for_ever(struct peer *parent)
{
	struct endpoint *e = connect_to(parent, .size = BULK);

	for (uint32_t n = 0; !has_spoken(parent); n++) {
		uint32_t length = n % 4 ? BULK : 8;

		memset(e->buffer, (uint8_t)n, length);
		post(e, IBV_WR_SEND_WITH_IMM, .length = length, .immediate = n);
		if (next_completion(e->send_cq).status != IBV_WC_SUCCESS)
			break;
	}
	idle_until_joined(parent);
}

#define SLOTS 8

struct sender {
	struct peer *process;
	struct endpoint *e;
	uint32_t next;
};

static void offer_slot(const struct endpoint *e, uint64_t slot)
{
	post_receive(e, .id = slot, .local = e->buffer + slot * BULK, .length = BULK);
}

static void start_sender(struct sender *sender, const struct endpoint *receiver)
{
	sender->process = spawn(send_for_ever);
	sender->e = connect_to(sender->process, .beside = receiver);
	sender->next = 0;
}

/* Checks and reposts every receive, until count messages have come from the one sender. */
static void receive_from(struct sender senders[2], int which, uint32_t count)
{
	for (uint32_t goal = senders[which].next + count; senders[which].next < goal;) {
		struct ibv_wc wc = next_completion(senders->e->recv_cq);
		struct sender *from = &senders[wc.qp_num == senders[1].e->qp->qp_num];

		if (wc.status == IBV_WC_SUCCESS) {
			const uint8_t *message = from->e->buffer + wc.wr_id * BULK;

			assert_int_equal(wc.imm_data, from->next++);
			expect_filled(message, 8, wc.imm_data);
			expect_filled(message + wc.byte_len - 8, 8, wc.imm_data);
		} else {
			assert_true(from->process->ended);
		}
		offer_slot(from->e, wc.wr_id);
	}
}

/* Fewer receives than deaths: if a death could lose one, the survivor would starve. */
TEST(srq__loses_no_receive_when_senders_die, .each = EACH_MEMORY)
{
	struct endpoint *receiver = open_endpoint(.size = SLOTS * BULK, .with_srq = true);
	struct sender senders[2];

	start_sender(&senders[0], receiver);
	for (int slot = 0; slot < 3; slot++)
		offer_slot(receiver, slot);
	for (int death = 0; death < 16; death++) {
		start_sender(&senders[1], receiver);
		stop_peer(senders[0].process);
		receive_from(senders, 1, 2 + random_below(4));
		usleep(random_below(200));
		kill_peer(senders[1].process);
		continue_peer(senders[0].process);
		receive_from(senders, 0, 8);

		force_state(senders[1].e->qp, IBV_QPS_ERR);
		expect_event(receiver->context, IBV_EVENT_QP_LAST_WQE_REACHED);
		receive_from(senders, 0, 4);
		close_endpoint(senders[1].e);
	}
	kill_peer(senders[0].process);
}

TEST(requester__stopped_in_mid_send_blocks_no_other_on_its_cq, .each = EACH_MEMORY)
{
	struct endpoint *receiver = open_endpoint(.size = SLOTS * BULK);
	struct sender senders[2];

	for (int i = 0; i < 2; i++) {
		start_sender(&senders[i], receiver);
		for (int slot = i; slot < SLOTS; slot += 2)
			offer_slot(senders[i].e, slot);
	}
	for (int round = 0; round < 20; round++) {
		receive_from(senders, round % 2, 3);
		usleep(random_below(200));
		stop_peer(senders[round % 2].process);
		receive_from(senders, !(round % 2), 6);
		continue_peer(senders[round % 2].process);
	}
	for (int i = 0; i < 2; i++)
		kill_peer(senders[i].process);
}

/* After the flush the buffers are the program's again, whatever the sender was about to do. */
TEST(requester__stopped_in_mid_send_cannot_touch_flushed_receives, .each = EACH_MEMORY)
{
	struct endpoint *receiver = open_endpoint(.size = SLOTS * BULK);

	for (int round = 0; round < 4; round++) {
		struct sender sender;

		start_sender(&sender, receiver);
		for (int slot = 0; slot < SLOTS; slot++)
			offer_slot(sender.e, slot);
		expect_completion(receiver->recv_cq, IBV_WC_SUCCESS);
		usleep(random_below(400));
		stop_peer(sender.process);
		force_state(sender.e->qp, IBV_QPS_ERR);
		for (unsigned slot = 1; slot < SLOTS; slot++)
			assert_int_equal(next_completion(receiver->recv_cq).wr_id, slot);
		memset(receiver->buffer, 0xee, SLOTS * BULK);
		continue_peer(sender.process);
		expect_no_completion(receiver->recv_cq);
		kill_peer(sender.process);
		expect_filled(receiver->buffer, SLOTS * BULK, 0xee);
	}
}

static void offer_one_shared_receive(struct peer *parent)
{
	struct endpoint *first = connect_to(parent, .size = BULK, .with_srq = true);
	struct endpoint *second = connect_to(parent, .beside = first);

	for (int message = 0; message < 2; message++) {
		post_receive(first);
		barrier(parent);
		assert_int_equal(expect_completion(first->recv_cq, IBV_WC_SUCCESS).qp_num,
				 (message ? second : first)->qp->qp_num);
	}
}

/* The target is stopped, so the long message has taken the receive and can go no further. */
TEST(srq__gets_back_the_receive_of_a_message_that_is_given_up, .env = "ANYVERBS_MEMORY=copy")
{
	struct peer *target = spawn(offer_one_shared_receive);
	struct endpoint *first = connect_to(target, .size = BULK);
	struct endpoint *second = connect_to(target, .beside = first);

	barrier(target);
	perform(first, IBV_WC_SUCCESS, IBV_WR_SEND, .length = BULK);
	barrier(target);
	stop_peer(target);
	post(first, IBV_WR_SEND, .length = BULK);
	force_state(first->qp, IBV_QPS_ERR);
	expect_completion(first->send_cq, IBV_WC_WR_FLUSH_ERR);
	continue_peer(target);
	perform(second, IBV_WC_SUCCESS, IBV_WR_SEND);
}

static void send_own_pid_thrice(struct peer *parent)
{
	struct endpoint *e = connect_to(parent);

	for (int i = 0; i < 3; i++) {
		hear_number(parent);
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND_WITH_IMM, .immediate = getpid());
	}
}

TEST(cq__serves_many_senders_as_they_come_and_go)
{
	struct endpoint *base = open_endpoint(), *ends[12];
	struct peer *senders[COUNT(ends)];

	for (size_t i = 0; i < COUNT(ends); i++)
		ends[i] = connect_to(senders[i] = spawn(send_own_pid_thrice), .beside = base);
	for (size_t round = 0, living = COUNT(ends); round < 3; round++, living -= 4) {
		for (size_t i = COUNT(ends) - living; i < COUNT(ends); i++) {
			post_receive(ends[i], .id = i);
			tell_number(senders[i], 0);
		}
		for (size_t i = 0; i < living; i++) {
			struct ibv_wc wc = expect_completion(base->recv_cq, IBV_WC_SUCCESS);

			assert_int_equal(wc.imm_data, senders[wc.wr_id]->pid);
		}
		for (size_t i = 4 * round; i < 4 * round + 4 && round < 2; i++)
			kill_peer(senders[i]);
	}
	for (size_t i = 0; i < COUNT(ends); i++)
		close_endpoint(ends[i]);
	close_endpoint(base);
}
