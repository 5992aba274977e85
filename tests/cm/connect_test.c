/* Connecting, refusing and parting. One process plays both ends where that shows as much. */
#include <arpa/inet.h>
#include <infiniband/ib.h>
#include <rdma/rdma_verbs.h>
#include <string.h>

#include "common.h"

static uint8_t pattern[256];

static struct rdma_conn_param with_data(uint8_t length)
{
	fill_pattern(pattern, sizeof(pattern), 7);
	return (struct rdma_conn_param){.private_data = pattern, .private_data_len = length};
}

static void expect_data(struct event event, unsigned sent, unsigned field)
{
	assert_int_equal(event.length, field);
	expect_pattern(event.data, sent, 7);
	expect_filled(event.data + sent, field - sent, 0);
}

static struct ibv_qp_attr attributes_of(struct rdma_cm_id *id)
{
	struct ibv_qp_attr attributes;
	struct ibv_qp_init_attr init;

	assert_ok(ibv_query_qp(id->qp, &attributes, ~0 & (IBV_QP_RATE_LIMIT - 1), &init));
	return attributes;
}

static struct event request_on(struct rdma_cm_id *listener)
{
	return await_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
}

static void hang_up(struct rdma_cm_id *first, struct rdma_cm_id *second)
{
	assert_ok(rdma_disconnect(first));
	await_event(second->channel, RDMA_CM_EVENT_DISCONNECTED);
	assert_ok(rdma_disconnect(second));
	await_event(first->channel, RDMA_CM_EVENT_DISCONNECTED);
}

/* Returns the passive end. */
static struct rdma_cm_id *join_up(struct rdma_cm_id *client, struct rdma_cm_id *listener)
{
	assert_ok(rdma_connect(client, NULL));
	struct rdma_cm_id *server = request_on(listener).cm.id;

	add_qp(server);
	assert_ok(rdma_accept(server, NULL));
	await_event(client->channel, RDMA_CM_EVENT_ESTABLISHED);
	await_event(server->channel, RDMA_CM_EVENT_ESTABLISHED);
	return server;
}

TEST_PAIR(connect__carries_data_both_ways, .each = EACH_LINK)
{
	static uint64_t heard;
	struct rdma_cm_id *id = connect_pair(peer);
	struct ibv_mr *mr = rdma_reg_msgs(id, &heard, sizeof(heard));
	uint64_t said = 100 + is_first(peer);
	struct ibv_wc wc;

	assert_ok(rdma_post_recv(id, NULL, &heard, sizeof(heard), mr));
	barrier(peer);
	assert_ok(rdma_post_send(id, NULL, &said, sizeof(said), NULL, IBV_SEND_INLINE));
	assert_int_equal(rdma_get_recv_comp(id, &wc), 1);
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	assert_int_equal(heard, 100 + !is_first(peer));
	assert_int_equal(exchange_number(peer, rdma_get_src_port(id)), rdma_get_dst_port(id));
	assert_ok(rdma_dereg_mr(mr));
}

TEST(connect__terms_reach_both_qps, .each = EACH_LINK)
{
	struct rdma_cm_id *listener = listen_on("0.0.0.0", RDMA_PS_TCP, 1);
	struct rdma_cm_id *client = aim_at(host(), RDMA_PS_TCP);
	struct rdma_conn_param asked = {.responder_resources = 3,
					.initiator_depth = 5,
					.retry_count = 6,
					.rnr_retry_count = 4};
	struct rdma_conn_param granted = {
		.responder_resources = 2, .initiator_depth = 1, .rnr_retry_count = 3};

	assert_ok(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT,
				  &(uint8_t){13}, 1));
	assert_ok(rdma_connect(client, &asked));
	struct event request = request_on(listener);
	struct rdma_cm_id *server = request.cm.id;

	assert_ptr_equal(request.cm.listen_id, listener);
	assert_int_equal(request.cm.param.conn.responder_resources, 5);
	assert_int_equal(request.cm.param.conn.initiator_depth, 3);
	assert_int_equal(request.cm.param.conn.qp_num, client->qp->qp_num);
	assert_memory_equal(rdma_get_local_addr(server), address(host(), PORT), 8);
	assert_memory_equal(rdma_get_peer_addr(server), rdma_get_local_addr(client), 8);
	add_qp(server);
	assert_ok(rdma_accept(server, &granted));
	await_event(client->channel, RDMA_CM_EVENT_ESTABLISHED);

	struct ibv_qp_attr active = attributes_of(client), passive = attributes_of(server);

	assert_int_equal(active.qp_state, IBV_QPS_RTS);
	assert_int_equal(active.dest_qp_num, server->qp->qp_num);
	assert_int_equal(active.ah_attr.grh.sgid_index, passive.ah_attr.grh.sgid_index);
	assert_int_equal(active.sq_psn, passive.rq_psn);
	assert_int_equal(active.rq_psn, passive.sq_psn);
	assert_int_equal(active.max_rd_atomic, 2);
	assert_int_equal(active.max_dest_rd_atomic, 1);
	assert_int_equal(active.timeout, 13);
	assert_int_equal(active.rnr_retry, 3);
	assert_int_equal(passive.rnr_retry, 4);
	assert_int_equal(active.retry_cnt, 6);
	assert_int_equal(passive.retry_cnt, 6);
}

TEST(connect__private_data_is_limited_and_padded)
{
	struct rdma_cm_id *listener = listen_on(host(), RDMA_PS_TCP, 1);
	struct rdma_conn_param too_long = with_data(57), asked = with_data(50);
	struct rdma_conn_param granted = with_data(196);
	struct rdma_cm_id *client = aim_at(host(), RDMA_PS_TCP);

	assert_errno(rdma_connect(aim_at(host(), RDMA_PS_TCP), &too_long), EINVAL);
	assert_ok(rdma_connect(client, &asked));
	struct event request = request_on(listener);

	expect_data(request, 50, 56);
	add_qp(request.cm.id);
	assert_ok(rdma_accept(request.cm.id, &granted));
	expect_data(await_event(client->channel, RDMA_CM_EVENT_ESTABLISHED), 196, 196);
}

static struct event expect_rejection(struct rdma_cm_id *client, int reason)
{
	struct event event = await_event(client->channel, RDMA_CM_EVENT_REJECTED);

	assert_int_equal(event.cm.status, reason);
	return event;
}

TEST(reject__carries_private_data)
{
	struct rdma_cm_id *listener = listen_on(host(), RDMA_PS_TCP, 1);
	struct rdma_cm_id *client = aim_at(host(), RDMA_PS_TCP);

	assert_ok(rdma_connect(client, NULL));
	struct rdma_cm_id *server = request_on(listener).cm.id;

	assert_errno(rdma_reject(server, with_data(149).private_data, 149), EINVAL);
	assert_ok(rdma_reject(server, pattern, 100));
	expect_data(expect_rejection(client, REASON_CONSUMER), 100, 148);
}

TEST(reject__nobody_listens)
{
	struct rdma_cm_id *client = aim_at(host(), RDMA_PS_TCP);

	listen_on(host(), RDMA_PS_UDP, 1);
	assert_ok(rdma_connect(client, NULL));
	expect_rejection(client, REASON_NO_LISTENER);
}

TEST(reject__bound_but_never_listening)
{
	struct rdma_cm_id *client = aim_at(host(), RDMA_PS_TCP);

	assert_ok(rdma_bind_addr(new_id(NULL, RDMA_PS_TCP), address(host(), PORT)));
	assert_ok(rdma_connect(client, NULL));
	expect_rejection(client, REASON_NO_LISTENER);
}

static bool is_rejected_before_a_sleepy_listen(void)
{
	struct rdma_cm_id *client = aim_at(host(), RDMA_PS_TCP),
			  *server = new_id(NULL, RDMA_PS_TCP);

	assert_ok(rdma_bind_addr(server, address(host(), PORT)));
	assert_ok(rdma_connect(client, NULL));
	bool rejected = is_readable(client->channel->fd, 50);

	expect_rejection(client, REASON_NO_LISTENER);
	destroy_id(server);
	return rejected;
}

TEST(reject__the_server_sleeps_before_it_listens)
{
	/* A round in which our engine has no CPU for the whole sleep proves nothing. */
	wait_until(is_rejected_before_a_sleepy_listen());
}

TEST(reject__the_listener_never_comes_back)
{
	struct rdma_cm_id *listener = listen_on(host(), RDMA_PS_TCP, 1);
	struct rdma_cm_id *second = aim_at(host(), RDMA_PS_TCP);

	join_up(aim_at(host(), RDMA_PS_TCP), listener);
	destroy_id(listener);
	assert_ok(rdma_connect(second, NULL));
	expect_rejection(second, REASON_NO_LISTENER);
}

TEST_PAIR(connect__just_before_the_server_listens_again, .each = EACH_LINK)
{
	struct rdma_cm_id *listener = is_first(peer) ? NULL : listen_on(host(), RDMA_PS_TCP, 1);

	barrier(peer);
	if (listener) {
		accept_one(listener);
		destroy_id(listener);
		barrier(peer);
		barrier(peer);
		accept_one(listen_on(host(), RDMA_PS_TCP, 1));
	} else {
		struct rdma_cm_id *second = aim_at(host(), RDMA_PS_TCP);

		connect_one(host());
		barrier(peer);
		assert_ok(rdma_connect(second, NULL));
		barrier(peer);
		await_event(second->channel, RDMA_CM_EVENT_ESTABLISHED);
	}
	barrier(peer);
}

TEST(reject__listener_destroyed_with_an_unread_request)
{
	struct rdma_cm_id *listener = listen_on(host(), RDMA_PS_TCP, 1);
	struct rdma_event_channel *channel = listener->channel;
	struct rdma_cm_id *client = aim_at(host(), RDMA_PS_TCP);

	assert_ok(rdma_connect(client, NULL));
	assert_true(is_readable(channel->fd, TIMEOUT_MS));
	destroy_id(listener);
	expect_rejection(client, REASON_CONSUMER);
	expect_quiet(channel);
}

TEST(listen__beyond_the_backlog_requests_wait)
{
	struct rdma_cm_id *listener = listen_on(host(), RDMA_PS_TCP, 2), *clients[5];

	for (int i = 0; i < 5; i++) {
		clients[i] = aim_at(host(), RDMA_PS_TCP);
		assert_ok(rdma_connect(clients[i], NULL));
	}
	expect_quiet(clients[4]->channel);
	for (int i = 0; i < 5; i++)
		assert_ok(rdma_reject(request_on(listener).cm.id, NULL, 0));
	for (int i = 0; i < 5; i++)
		expect_rejection(clients[i], REASON_CONSUMER);
}

TEST(listen__ipv6_wildcard_takes_ipv4)
{
	join_up(aim_at(host(), RDMA_PS_TCP), listen_on("::", RDMA_PS_TCP, 1));
}

TEST(ours__ipv6, .each = EACH_LINK)
{
	struct rdma_cm_id *server =
		join_up(aim_at("::1", RDMA_PS_TCP), listen_on("::1", RDMA_PS_TCP, 1));

	assert_memory_equal(rdma_get_local_addr(server), address("::1", PORT),
			    sizeof(struct sockaddr_in6));
}

TEST(ours__infiniband_addresses)
{
	struct rdma_cm_id *listener = new_id(NULL, RDMA_PS_IB), *client = new_id(NULL, RDMA_PS_IB);
	struct sockaddr_ib place = {.sib_family = AF_IB,
				    .sib_pkey = 0xffff,
				    .sib_sid = htobe64((uint64_t)RDMA_PS_IB << 16 | PORT),
				    .sib_sid_mask = UINT64_MAX};

	assert_ok(ibv_query_gid(*rdma_get_devices(NULL), 1, 0, (union ibv_gid *)&place.sib_addr));
	assert_ok(rdma_bind_addr(listener, (struct sockaddr *)&place));
	assert_ok(rdma_listen(listener, 1));
	assert_ok(rdma_resolve_addr(client, NULL, (struct sockaddr *)&place, TIMEOUT_MS));
	await_event(client->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_ok(rdma_resolve_route(client, TIMEOUT_MS));
	await_event(client->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	add_qp(client);
	assert_int_equal(rdma_get_local_addr(join_up(client, listener))->sa_family, AF_IB);
}

TEST(disconnect__flushes_and_ends_in_time_wait)
{
	struct rdma_cm_id *client = aim_at(host(), RDMA_PS_TCP);
	struct rdma_cm_id *server = join_up(client, listen_on(host(), RDMA_PS_TCP, 1));
	struct ibv_wc wc;

	assert_ok(rdma_post_recvv(server, NULL, NULL, 0));
	hang_up(client, server);
	assert_int_equal(rdma_get_recv_comp(server, &wc), 1);
	assert_int_equal(wc.status, IBV_WC_WR_FLUSH_ERR);
	await_event(client->channel, RDMA_CM_EVENT_TIMEWAIT_EXIT);
	await_event(server->channel, RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

static void disconnect_behind_a_message(void)
{
	struct rdma_cm_id *client = aim_at(host(), RDMA_PS_TCP);
	struct rdma_cm_id *server = join_up(client, listen_on(host(), RDMA_PS_TCP, 1));

	assert_ok(rdma_post_recvv(server, NULL, NULL, 0));
	assert_ok(rdma_post_sendv(client, NULL, NULL, 0, 0));
	uint64_t start = now_ms();

	hang_up(client, server);
	assert_in_range(now_ms() - start, 10, TIMEOUT_MS);
}

TEST(ours__disconnected_waits_for_the_last_message)
{
	disconnect_behind_a_message();
}

TEST(ours__disconnected_waits_for_a_message_in_an_mlx5_ring, .env = "ANYVERBS_AS=mlx5")
{
	disconnect_behind_a_message();
}

TEST(ours__injected_fault, .env = "ANYVERBS_FAULT=errno=ENOBUFS:call=rdma_connect")
{
	assert_errno(rdma_connect(aim_at(host(), RDMA_PS_TCP), NULL), ENOBUFS);
	expect_stderr(NULL, "rdma_connect");
}

TEST(disconnect__by_destroying_the_id)
{
	struct rdma_cm_id *client = aim_at(host(), RDMA_PS_TCP);
	struct rdma_cm_id *server = join_up(client, listen_on(host(), RDMA_PS_TCP, 1));

	destroy_id(server);
	await_event(client->channel, RDMA_CM_EVENT_DISCONNECTED);
}

TEST_PAIR(disconnect__both_at_once)
{
	struct rdma_cm_id *id = connect_pair(peer);

	assert_ok(rdma_disconnect(id));
	assert_ok(await_event(id->channel, RDMA_CM_EVENT_DISCONNECTED).cm.status);
}

TEST_PAIR(disconnect__peer_killed)
{
	struct rdma_cm_id *id = connect_pair(peer);

	if (!is_first(peer)) {
		idle_until_joined(peer);
		return;
	}
	kill_peer(peer);
	await_event(id->channel, RDMA_CM_EVENT_DISCONNECTED);
	assert_ok(rdma_disconnect(id));
	listen_on(host(), RDMA_PS_TCP, 1);
}

TEST_PAIR(ours__listener_stopped_and_then_killed)
{
	if (!is_first(peer)) {
		listen_on(host(), RDMA_PS_TCP, 1);
		barrier(peer);
		idle_until_joined(peer);
		return;
	}
	struct rdma_cm_id *client = aim_at(host(), RDMA_PS_TCP);

	barrier(peer);
	stop_peer(peer);
	assert_ok(rdma_connect(client, NULL));
	expect_quiet(client->channel);
	kill_peer(peer);
	expect_rejection(client, REASON_NO_LISTENER);
}

/* Each burst is more than shared memory holds, so its rest goes over the socket. */
TEST_PAIR(ours__bursts_keep_their_order)
{
	enum {
		BURST = 30
	};
	struct rdma_cm_id *listener = is_first(peer) ? NULL : listen_on(host(), RDMA_PS_TCP, BURST);
	struct rdma_cm_id *clients[BURST];

	for (int round = 0; round < 3; round++) {
		barrier(peer);
		for (uint8_t i = 0; listener && i < BURST; i++) {
			struct event request = request_on(listener);

			assert_int_equal(request.data[0], i);
			destroy_id(request.cm.id);
		}
		if (listener)
			continue;
		stop_peer(peer);
		for (uint8_t i = 0; i < (uint8_t)BURST; i++) {
			struct rdma_conn_param number = {.private_data = &i, .private_data_len = 1};

			clients[i] = aim_at(host(), RDMA_PS_TCP);
			assert_ok(rdma_connect(clients[i], &number));
		}
		continue_peer(peer);
		for (int i = 0; i < BURST; i++)
			expect_rejection(clients[i], REASON_CONSUMER);
	}
}

TEST(datagram__resolves_a_qp, .each = EACH_LINK)
{
	static uint8_t buffer[sizeof(struct ibv_grh) + 8];
	struct rdma_cm_id *listener = listen_on(host(), RDMA_PS_UDP, 1);
	struct rdma_cm_id *client = aim_at(host(), RDMA_PS_UDP);
	struct rdma_conn_param asked = with_data(180), granted = with_data(100);
	struct ibv_wc wc;

	assert_ok(rdma_connect(client, &asked));
	struct event request = request_on(listener);
	struct rdma_cm_id *server = request.cm.id;

	expect_data(request, 180, 180);
	add_qp(server);
	assert_ok(rdma_post_recv(server, NULL, buffer, sizeof(buffer),
				 rdma_reg_msgs(server, buffer, sizeof(buffer))));
	assert_ok(rdma_accept(server, &granted));
	struct event reply = await_event(client->channel, RDMA_CM_EVENT_ESTABLISHED);
	struct rdma_ud_param *ud = &reply.cm.param.ud;

	expect_data(reply, 100, 136);
	assert_int_equal(ud->qkey, RDMA_UDP_QKEY);
	assert_ok(rdma_post_ud_send(client, NULL, pattern, 8, NULL, IBV_SEND_INLINE,
				    ibv_create_ah(client->pd, &ud->ah_attr), ud->qp_num));
	assert_int_equal(rdma_get_recv_comp(server, &wc), 1);
	expect_pattern(buffer + sizeof(struct ibv_grh), 8, 7);
}

TEST(datagram__nobody_listens)
{
	struct rdma_cm_id *client = aim_at(host(), RDMA_PS_UDP);

	assert_ok(rdma_connect(client, NULL));
	await_event(client->channel, RDMA_CM_EVENT_UNREACHABLE);
}

/* The sender is a member too, has no receive for its own copies, and leaves at once. */
TEST_PAIR(ours__multicast, .each = EACH_LINK)
{
	enum {
		COUNT = 4
	};
	static uint8_t buffer[sizeof(struct ibv_grh) + 8];
	struct rdma_cm_id *id = new_id(NULL, RDMA_PS_UDP);
	struct sockaddr *group = address("239.255.77.1", 0);
	bool sender = is_first(peer);

	assert_ok(rdma_bind_addr(id, address(host(), 0)));
	add_qp(id);
	struct ibv_mr *mr = rdma_reg_msgs(id, buffer, sizeof(buffer));

	for (int i = 0; i < COUNT && !sender; i++)
		assert_ok(rdma_post_recv(id, NULL, buffer, sizeof(buffer), mr));
	assert_ok(rdma_join_multicast(id, group, buffer));
	struct event joined = await_event(id->channel, RDMA_CM_EVENT_MULTICAST_JOIN);
	struct rdma_ud_param *ud = &joined.cm.param.ud;
	struct ibv_ah *ah = ibv_create_ah(id->pd, &ud->ah_attr);
	struct ibv_wc wc;

	assert_ptr_equal(ud->private_data, buffer);
	barrier(peer);
	for (int i = 0; i < COUNT && sender; i++)
		assert_ok(rdma_post_ud_send(id, NULL, "to them", 8, NULL, IBV_SEND_INLINE, ah,
					    ud->qp_num));
	for (int i = 0; i < COUNT && !sender; i++) {
		wait_until(ibv_poll_cq(id->recv_cq, 1, &wc) == 1);
		assert_string_equal(buffer + sizeof(struct ibv_grh), "to them");
	}
	assert_ok(rdma_leave_multicast(id, group));
	destroy_id(id);
}
