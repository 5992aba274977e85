/* Addresses and ports. */
#include <arpa/inet.h>
#include <unistd.h>

#include "common.h"

static int try_bind(const char *ip, uint16_t port, enum rdma_port_space space)
{
	return rdma_bind_addr(new_id(NULL, space), address(ip, port)) ? errno : 0;
}

static void set_flag(struct rdma_cm_id *id, int option, int value)
{
	assert_ok(rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof(value)));
}

TEST_PAIR(bind__taken_by_another_process)
{
	if (is_first(peer))
		assert_ok(try_bind(host(), PORT, RDMA_PS_TCP));
	barrier(peer);
	if (is_first(peer))
		return;
	assert_int_equal(try_bind(host(), PORT, RDMA_PS_TCP), EADDRINUSE);
	assert_int_equal(try_bind("0.0.0.0", PORT, RDMA_PS_TCP), EADDRNOTAVAIL);
	assert_ok(try_bind(host(), PORT, RDMA_PS_UDP));
	assert_ok(try_bind(host(), PORT, RDMA_PS_IB));
	assert_ok(try_bind(host(), PORT + 1, RDMA_PS_TCP));
}

TEST(bind__wildcard_twice)
{
	assert_ok(try_bind("0.0.0.0", PORT, RDMA_PS_TCP));
	assert_int_equal(try_bind("0.0.0.0", PORT, RDMA_PS_TCP), EADDRNOTAVAIL);
}

TEST(bind__only_an_address_gives_a_device)
{
	struct rdma_cm_id *wildcard = new_id(NULL, RDMA_PS_TCP), *exact = new_id(NULL, RDMA_PS_TCP);

	assert_ok(rdma_bind_addr(wildcard, address("0.0.0.0", 0)));
	assert_null(wildcard->verbs);
	assert_ok(rdma_bind_addr(exact, address(host(), 0)));
	assert_non_null(exact->verbs);
	assert_int_equal(exact->port_num, 1);
	assert_errno(rdma_bind_addr(exact, address(host(), 0)), EINVAL);
}

TEST(bind__ephemeral_ports_differ)
{
	static bool seen[1 << 16];
	struct rdma_event_channel *channel = rdma_create_event_channel();

	for (int i = 0; i < 500; i++) {
		struct rdma_cm_id *id = new_id(channel, RDMA_PS_TCP);

		assert_ok(rdma_bind_addr(id, address("0.0.0.0", 0)));
		uint16_t port = ntohs(rdma_get_src_port(id));

		assert_in_range(port, 32768, 60999);
		assert_false(seen[port]);
		seen[port] = true;
	}
}

TEST(bind__reuse_is_shared_until_one_listens)
{
	struct rdma_cm_id *ids[2];

	for (int i = 0; i < 2; i++) {
		ids[i] = new_id(NULL, RDMA_PS_TCP);
		set_flag(ids[i], RDMA_OPTION_ID_REUSEADDR, 1);
		assert_ok(rdma_bind_addr(ids[i], address(host(), PORT)));
	}
	assert_int_equal(try_bind(host(), PORT, RDMA_PS_TCP), EADDRINUSE);
	assert_errno(rdma_listen(ids[0], 1), EADDRINUSE);
	destroy_id(ids[1]);
	assert_ok(rdma_listen(ids[0], 1));
}

TEST(bind__one_family_leaves_the_other)
{
	struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);

	set_flag(id, RDMA_OPTION_ID_AFONLY, 1);
	assert_ok(rdma_bind_addr(id, address("::", PORT)));
	assert_ok(try_bind("0.0.0.0", PORT, RDMA_PS_TCP));
	assert_ok(try_bind("::", PORT + 1, RDMA_PS_TCP));
	assert_int_equal(try_bind("0.0.0.0", PORT + 1, RDMA_PS_TCP), EADDRNOTAVAIL);
}

TEST(bind__free_after_destroy_and_after_close)
{
	destroy_id(listen_on(host(), RDMA_PS_TCP, 1));
	close(listen_on(host(), RDMA_PS_TCP, 1)->channel->fd);
	assert_ok(try_bind(host(), PORT, RDMA_PS_TCP));
}

TEST_PAIR(bind__free_at_once_after_a_kill)
{
	if (!is_first(peer))
		listen_on(host(), RDMA_PS_TCP, 1);
	barrier(peer);
	if (!is_first(peer)) {
		idle_until_joined(peer);
		return;
	}
	assert_int_equal(try_bind(host(), PORT, RDMA_PS_TCP), EADDRINUSE);
	kill_peer(peer);
	assert_ok(try_bind(host(), PORT, RDMA_PS_TCP));
}

TEST_PAIR(bind__a_race_has_one_winner)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();

	for (uint16_t port = PORT; port < PORT + 200; port++) {
		struct rdma_cm_id *id = new_id(channel, RDMA_PS_TCP);

		barrier(peer);
		bool won = !rdma_bind_addr(id, address(host(), port));

		assert_int_equal(won + exchange_number(peer, won), 1);
	}
}

TEST(bind__foreign_address)
{
	assert_int_equal(try_bind("203.0.113.9", PORT, RDMA_PS_TCP), EADDRNOTAVAIL);
}

TEST(ours__a_taken_port_names_its_holder)
{
	listen_on(host(), RDMA_PS_TCP, 1);
	assert_int_equal(try_bind(host(), PORT, RDMA_PS_TCP), EADDRINUSE);
	expect_stderr(NULL, "\"rdmacm_test\") listens on");
}

TEST(ours__a_low_port_needs_root)
{
	assert_int_equal(try_bind(host(), 80, RDMA_PS_TCP), EACCES);
}

TEST(ours__another_host_needs_net)
{
	struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);

	assert_ok(rdma_resolve_addr(id, NULL, address("203.0.113.9", PORT), TIMEOUT_MS));
	assert_int_equal(await_event(id->channel, RDMA_CM_EVENT_ADDR_ERROR).cm.status,
			 -EHOSTUNREACH);
	expect_stderr(NULL, "--net");
	resolve(id, host(), PORT);
}

TEST(calls__out_of_order)
{
	struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);

	assert_ok(rdma_bind_addr(id, address(host(), PORT)));
	assert_errno(rdma_connect(id, &(struct rdma_conn_param){0}), EINVAL);
	assert_errno(rdma_disconnect(id), EINVAL);
	assert_errno(rdma_resolve_route(id, 1), EINVAL);
	assert_errno(rdma_reject(id, NULL, 0), EINVAL);
	assert_errno(rdma_set_option(id, RDMA_OPTION_ID, 99, &(int){1}, sizeof(int)), ENOSYS);
	assert_errno(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &(int){1}, 4), EINVAL);
}
