/* The port follows its interface. The first host's changes, unless a case says otherwise. */
#include <errno.h>

#include "roce/hosts.h"

#define NEW_ADDRESS "192.0.2.9"

/* Passes over other events: the kernel drops and adds IPv6 addresses as the link changes. */
static void await_event(struct ibv_context *context, enum ibv_event_type type)
{
	struct ibv_async_event event;

	do {
		wait_until(is_readable(context->async_fd, 0));
		assert_ok(ibv_get_async_event(context, &event));
		ibv_ack_async_event(&event);
	} while (event.event_type == IBV_EVENT_GID_CHANGE && type != IBV_EVENT_GID_CHANGE);
	assert_int_equal(event.event_type, type);
	assert_int_equal(event.element.port_num, 1);
}

static struct ibv_port_attr port_of(struct ibv_context *context)
{
	struct ibv_port_attr port;

	assert_ok(ibv_query_port(context, 1, &port));
	return port;
}

static bool has_gid(struct ibv_context *context, int index, const char *address)
{
	union ibv_gid gid, expected = gid_of(address);

	assert_ok(ibv_query_gid(context, 1, index, &gid));
	return !memcmp(&gid, &expected, sizeof(gid));
}

TEST_PAIR(interface__down_and_up_reach_both_ends_and_the_qp_survives)
{
	become_host(peer);
	struct endpoint *e = connect_on_wire(peer, .timeout = 20);

	if (is_first(peer)) {
		expect_working(e, 8);
		shell("ip link set eth0 down");
	}
	await_event(e->context, IBV_EVENT_PORT_ERR);
	assert_int_equal(port_of(e->context).state, IBV_PORT_DOWN);
	barrier(peer);
	if (is_first(peer)) {
		post(e, IBV_WR_RDMA_WRITE, .length = 8);
		shell("ip link set eth0 up");
	}
	await_event(e->context, IBV_EVENT_PORT_ACTIVE);
	assert_int_equal(port_of(e->context).state, IBV_PORT_ACTIVE);
	if (is_first(peer))
		assert_int_equal(next_completion(e->send_cq).status, IBV_WC_SUCCESS);
}

static void watch_a_flap(struct peer *parent)
{
	struct ibv_context *context = open_device();

	barrier(parent);
	await_event(context, IBV_EVENT_PORT_ERR);
	await_event(context, IBV_EVENT_PORT_ACTIVE);
}

TEST_PAIR(interface__a_flap_is_not_missed_by_a_stopped_process)
{
	become_host(peer);
	if (!is_first(peer))
		return;
	struct peer *watcher = spawn(watch_a_flap);

	barrier(watcher);
	stop_peer(watcher);
	shell("ip link set eth0 down && ip link set eth0 up");
	continue_peer(watcher);
}

TEST_PAIR(interface__a_lost_address_empties_its_slot)
{
	become_host(peer);
	struct endpoint *e = connect_on_wire(peer, .timeout = 13, .retry_count = 2);

	if (!is_first(peer))
		return;
	struct ibv_ah_attr path = path_of(e);
	struct ibv_gid_entry entries[4];

	shell("ip address del " FIRST_ADDRESS "/24 dev eth0");
	await_event(e->context, IBV_EVENT_GID_CHANGE);
	assert_true(has_gid(e->context, IPV4_GID, "::"));
	assert_true(has_gid(e->context, IPV6_GID, "2001:db8::1"));
	assert_int_equal(ibv_query_gid_ex(e->context, 1, IPV4_GID, entries, 0), ENODATA);
	assert_int_equal(ibv_query_gid_table(e->context, entries, 4, 0), 2);
	assert_int_equal(entries[1].gid_index, IPV6_GID);

	assert_null(ibv_create_ah(e->pd, &path));
	expect_stderr(NULL, "error[gid-gone]");
	perform(e, IBV_WC_RETRY_EXC_ERR, IBV_WR_RDMA_WRITE);
	expect_stderr(NULL, "error[wire-gid-gone]");
}

TEST_PAIR(interface__a_new_address_takes_the_empty_slot_and_old_qps_keep_theirs)
{
	become_host(peer);
	struct endpoint *old = connect_on_wire(peer, .timeout = 20);

	if (is_first(peer)) {
		expect_working(old, 8);
		shell("ip address del " FIRST_ADDRESS "/24 dev eth0 && "
		      "ip address add " NEW_ADDRESS "/24 dev eth0");
		wait_until(has_gid(old->context, IPV4_GID, NEW_ADDRESS));
	}
	struct endpoint *fresh = connect_on_wire(peer, .timeout = 20);

	if (!is_first(peer))
		return;
	expect_working(fresh, 8);
	shell("ip address add " FIRST_ADDRESS "/24 dev eth0");
	wait_until(has_gid(old->context, IPV6_GID + 1, FIRST_ADDRESS));
	expect_working(old, 8);
}

TEST_PAIR(interface__the_port_follows_its_mtu_and_ignores_other_interfaces)
{
	become_host(peer);
	if (!is_first(peer))
		return;
	struct ibv_context *context = open_device();

	shell("ip address add 198.51.100.1/24 dev lo && ip link set lo down && "
	      "ip link set eth0 mtu 1500");
	wait_until(port_of(context).active_mtu == IBV_MTU_1024);
	expect_no_event(context);
}
