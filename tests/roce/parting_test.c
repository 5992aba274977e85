/* A process on the first host ends without cleaning up. The second must hear what a kernel says. */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cm/common.h"
#include "roce/hosts.h"

#define CONNECTIONS 300
#define REASON_TIMEOUT 4

static void connect_and_idle(struct peer *parent)
{
	for (uint64_t count = hear_number(parent); count; count--)
		connect_one(hear_number(parent) == 6 ? "2001:db8::2" : SECOND_ADDRESS);
	barrier(parent);
	idle_until_joined(parent);
}

static void expect_disconnections(struct peer *peer, unsigned count, void (*end)(struct peer *))
{
	struct rdma_cm_id *listener = is_first(peer) ? NULL : listen_on("::", RDMA_PS_TCP, 8);

	barrier(peer);
	if (listener) {
		for (unsigned i = 0; i < count; i++)
			accept_one(listener);
		barrier(peer);
		for (unsigned i = 0; i < count; i++)
			destroy_id(
				await_event(listener->channel, RDMA_CM_EVENT_DISCONNECTED).cm.id);
		return;
	}
	struct peer *client = spawn(connect_and_idle);

	tell_number(client, count);
	for (unsigned i = 0; i < count; i++)
		tell_number(client, i % 2 ? 6 : 4);
	barrier(client);
	barrier(peer);
	end(client);
}

TEST_PAIR(dreq__for_a_client_that_exits)
{
	become_host(peer);
	expect_disconnections(peer, 2, join);
}

TEST_PAIR(dreq__for_each_connection_of_a_killed_client)
{
	become_host(peer);
	expect_disconnections(peer, CONNECTIONS, kill_peer);
}

static void kill_behind_a_firewall(struct peer *client)
{
	filter("output", "counter drop");
	kill_peer(client);
	shell("for i in $(seq 300); do nft list ruleset | grep -q 'packets [1-9]' && exit; "
	      "sleep 0.01; done; false");
	shell("nft flush ruleset");
}

TEST_PAIR(dreq__is_repeated_if_lost)
{
	become_host(peer);
	expect_disconnections(peer, 1, kill_behind_a_firewall);
}

static void connect_and_rejoin(struct peer *parent)
{
	connect_one(SECOND_ADDRESS);
	barrier(parent);
	barrier(parent);
	listen_on("::", RDMA_PS_TCP, 1); /* it waits until we have joined the next daemon */
	barrier(parent);
	idle_until_joined(parent);
}

TEST_PAIR(dreq__from_the_successor_of_a_killed_daemon)
{
	become_host(peer);
	struct rdma_cm_id *listener = is_first(peer) ? NULL : listen_on("::", RDMA_PS_TCP, 8);

	barrier(peer);
	if (listener) {
		accept_one(listener);
		barrier(peer);
		await_event(listener->channel, RDMA_CM_EVENT_DISCONNECTED);
		return;
	}
	struct peer *client = spawn(connect_and_rejoin);

	barrier(client);
	pid_t daemon = find_daemon(), successor;

	assert_int_not_equal(daemon, 0);
	kill(daemon, SIGKILL);
	wait_until((successor = find_daemon()) && successor != daemon);
	barrier(client);
	barrier(client);
	barrier(peer);
	kill_peer(client);
}

static void take_request_and_idle(struct peer *parent)
{
	struct rdma_cm_id *listener = listen_on(FIRST_ADDRESS, RDMA_PS_TCP, 1);

	barrier(parent);
	await_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	barrier(parent);
	idle_until_joined(parent);
}

TEST_PAIR(rej__for_a_server_that_is_killed_before_it_accepts)
{
	become_host(peer);
	if (is_first(peer)) {
		struct peer *server = spawn(take_request_and_idle);

		barrier(server);
		barrier(peer);
		barrier(server);
		kill_peer(server);
		return;
	}
	barrier(peer);
	struct rdma_cm_id *id = aim_at(FIRST_ADDRESS, RDMA_PS_TCP);

	assert_ok(rdma_connect(id, NULL));
	assert_int_equal(await_event(id->channel, RDMA_CM_EVENT_REJECTED).cm.status,
			 REASON_CONSUMER);
}

static void request_and_idle(struct peer *parent)
{
	assert_ok(rdma_connect(aim_at(SECOND_ADDRESS, RDMA_PS_TCP), NULL));
	idle_until_joined(parent);
}

TEST_PAIR(rej__for_a_client_that_is_killed_while_it_connects)
{
	become_host(peer);
	struct rdma_cm_id *listener =
		is_first(peer) ? NULL : listen_on(SECOND_ADDRESS, RDMA_PS_TCP, 1);

	barrier(peer);
	if (!listener) {
		struct peer *client = spawn(request_and_idle);

		barrier(peer);
		stop_peer(client);
		barrier(peer);
		barrier(peer);
		kill_peer(client);
		return;
	}
	struct rdma_cm_id *id = await_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST).cm.id;

	barrier(peer);
	barrier(peer);
	add_qp(id);
	assert_ok(rdma_accept(id, NULL));
	barrier(peer);
	assert_int_equal(await_event(listener->channel, RDMA_CM_EVENT_REJECTED).cm.status,
			 REASON_TIMEOUT);
}

#define ROUND_TRIPS 50
#define RECEIVERS 8

static void spin_for_completion(struct ibv_cq *cq)
{
	uint64_t deadline = now_ms() + TIMEOUT_MS;
	struct ibv_wc wc;

	while (!ibv_poll_cq(cq, 1, &wc))
		assert_true(now_ms() < deadline);
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
}

/* Prompt replies make the device hold each ACK for the reply. The last message gets none. */
static void reply_and_vanish(struct peer *parent)
{
	struct endpoint *e = connect_on_wire(parent);
	bool killed = hear_number(parent);

	for (unsigned i = 0; i <= ROUND_TRIPS; i++)
		post_receive(e);
	for (unsigned i = 0; i < ROUND_TRIPS; i++) {
		spin_for_completion(e->recv_cq);
		post(e, IBV_WR_SEND);
	}
	spin_for_completion(e->recv_cq);
	if (killed)
		raise(SIGKILL);
	_exit(EXIT_SUCCESS);
}

TEST_PAIR(ack__for_a_receiver_that_leaves_by__exit_or_is_killed)
{
	become_host(peer);
	for (unsigned round = 0; round < RECEIVERS; round++) {
		if (is_first(peer)) {
			struct peer *receiver = introduce(spawn(reply_and_vanish), peer);

			tell_number(receiver, round % 2);
			assert_int_equal(waitpid(receiver->pid, NULL, 0), receiver->pid);
			receiver->ended = true;
			continue;
		}
		struct endpoint *e = connect_on_wire(peer, .timeout = 17);

		for (unsigned i = 0; i < ROUND_TRIPS; i++) {
			post_receive(e);
			post(e, IBV_WR_SEND);
			spin_for_completion(e->send_cq);
			spin_for_completion(e->recv_cq);
		}
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
	}
}

static void refuse_and_idle(struct peer *parent)
{
	struct endpoint *e = connect_on_wire(parent);

	post_receive(e);
	expect_completion(e->recv_cq, IBV_WC_SUCCESS);
	barrier(parent);
	idle_until_joined(parent);
}

TEST_PAIR(ack__is_not_sent_for_a_message_that_found_no_receive)
{
	become_host(peer);
	if (is_first(peer)) {
		struct peer *receiver = introduce(spawn(refuse_and_idle), peer);

		barrier(receiver);
		barrier(peer);
		kill_peer(receiver);
		return;
	}
	struct endpoint *e = connect_on_wire(peer, .timeout = 14);

	post(e, IBV_WR_SEND);
	post(e, IBV_WR_SEND);
	expect_completion(e->send_cq, IBV_WC_SUCCESS);
	barrier(peer);
	expect_completion(e->send_cq, IBV_WC_RETRY_EXC_ERR);
}
