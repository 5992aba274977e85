/* A requester that hears nothing says what it knows. It is on the first host. */
#include <stdlib.h>

#include "diag/explained.h"
#include "roce/hosts.h"

#define BRIEFLY .timeout = 13, .retry_count = 2

static void expect_timeout(struct peer *peer, struct endpoint *e, const char *code)
{
	if (!is_first(peer))
		return;
	perform(e, IBV_WC_RETRY_EXC_ERR, IBV_WR_RDMA_WRITE, .length = 10000);
	expect_stderr(NULL, code);
}

static struct endpoint *connect_to_nobody(const char *address, uint8_t gid_index)
{
	struct endpoint *e = open_endpoint(BRIEFLY, .gid_index = gid_index);

	e->remote = (struct card){.gid = gid_of(address), .qpn = 0x111};
	advance_to(e, IBV_QPS_RTS);
	return e;
}

TEST_PAIR(silence__port_closed)
{
	become_host(peer);
	if (!is_first(peer))
		return;
	expect_timeout(peer, connect_to_nobody(SECOND_ADDRESS, IPV4_GID), "wire-refused");
	expect_stderr(NULL, "GID index 1");
	expect_stderr(NULL, "MTU 9000");
}

TEST_PAIR(silence__no_route)
{
	become_host(peer);
	if (is_first(peer))
		expect_timeout(peer, connect_to_nobody("198.51.100.1", IPV4_GID),
			       "wire-unreachable");
}

TEST_PAIR(silence__gid_of_another_family)
{
	become_host(peer);
	if (is_first(peer))
		expect_timeout(peer, connect_to_nobody(SECOND_ADDRESS, IPV6_GID), "wire-gid");
}

MISTAKE(silence__link_local_gid_to_another_subnet)
{
	become_routed_host(peer);
	bool link_local = wrong && is_first(peer);
	struct endpoint *e = connect_to(peer, .timeout = wrong ? 13 : 20, .retry_count = 2,
					.gid_index = link_local ? LINK_LOCAL_GID : IPV6_GID);

	if (!is_first(peer))
		return;
	perform(e, IF_WRONG(IBV_WC_RETRY_EXC_ERR), IBV_WR_RDMA_WRITE, .length = 10000);
	expect_if_wrong("error[wire-link-local]", "from fe80::1 (GID index 0");
	expect_if_wrong("error[wire-link-local]", "a routable address has index 2");
}

TEST_PAIR(silence__link_local_gids_across_a_router)
{
	become_routed_host(peer);
	expect_timeout(peer, connect_to(peer, BRIEFLY, .gid_index = LINK_LOCAL_GID),
		       "error[wire-link-local]");
	if (is_first(peer))
		expect_stderr(NULL, "a routable address has index 1");
}

TEST_PAIR(silence__link_local_gids_on_one_link_are_not_blamed)
{
	become_host(peer);
	struct endpoint *working = connect_to(peer, .timeout = 20, .gid_index = LINK_LOCAL_GID);

	if (!is_first(peer))
		return;
	expect_working(working, 8);
	struct endpoint *e = open_endpoint(BRIEFLY, .gid_index = LINK_LOCAL_GID);

	e->remote = working->remote;
	e->remote.qpn++;
	advance_to(e, IBV_QPS_RTS);
	expect_timeout(peer, e, "error[wire-silence]");
}

TEST_PAIR(silence__their_firewall_drops)
{
	become_host(peer);
	if (!is_first(peer))
		filter("input", "drop");
	expect_timeout(peer, connect_on_wire(peer, BRIEFLY), "wire-silence");
}

TEST_PAIR(silence__their_firewall_rejects)
{
	become_host(peer);
	if (!is_first(peer))
		filter("input", "reject with icmpx admin-prohibited");
	expect_timeout(peer, connect_on_wire(peer, BRIEFLY), "wire-firewall");
}

TEST_PAIR(silence__our_firewall_drops)
{
	become_host(peer);
	filter("output", "drop");
	expect_timeout(peer, connect_on_wire(peer, BRIEFLY), "wire-firewall");
}

TEST_PAIR(silence__route_too_narrow)
{
	become_host(peer);
	shell("ip route add %s dev eth0 mtu 1500", is_first(peer) ? SECOND_ADDRESS : FIRST_ADDRESS);
	expect_timeout(peer, connect_on_wire(peer, BRIEFLY, .mtu = IBV_MTU_4096), "wire-mtu");
}

TEST_PAIR(silence__psn_mismatch)
{
	become_host(peer);
	struct endpoint *e = open_on_wire(.timeout = 15, .retry_count = 2);

	e->local.psn -= 1000;
	expect_timeout(peer, connect_endpoint(peer, e), "psn-ahead");
}

TEST_PAIR(silence__answers_from_another_address)
{
	become_host(peer);
	shell("ip address add 192.0.2.%d/24 dev eth0", is_first(peer) ? 11 : 12);
	struct endpoint *e = open_on_wire(.timeout = 15, .retry_count = 2);

	if (!is_first(peer))
		e->local.gid = gid_of("192.0.2.12");
	connect_endpoint(peer, e);
	if (!is_first(peer)) {
		post(e, IBV_WR_RDMA_WRITE);
		return;
	}
	expect_stderr(NULL, "warning[wire-addresses]");
	expect_timeout(peer, e, "error[wire-addresses]");
}

TEST_PAIR(silence__our_port_is_down_by_a_fault)
{
	if (is_first(peer))
		setenv("ANYVERBS_FAULT", "port-down:op=write:nth=2", 1);
	become_host(peer);
	struct endpoint *e = connect_on_wire(peer, .timeout = 15, .retry_count = 2);

	if (is_first(peer))
		expect_working(e, 8);
	expect_timeout(peer, e, "port-down");
}

TEST_PAIR(allow__admits_a_listed_peer, .env = "ANYVERBS_ALLOW=198.51.100.1,192.0.2.0/30")
{
	become_host(peer);
	struct endpoint *e = connect_on_wire(peer);

	if (is_first(peer))
		expect_working(e, 8);
}

TEST_PAIR(allow__drops_the_packets_of_others)
{
	if (!is_first(peer))
		setenv("ANYVERBS_ALLOW", "198.51.100.0/24", 1);
	become_host(peer);
	struct endpoint *e = connect_on_wire(peer, BRIEFLY);

	if (is_first(peer))
		memset(e->buffer, 1, 10000);
	expect_timeout(peer, e, "wire-silence");
	barrier(peer);
	if (is_first(peer))
		return;
	expect_stderr(NULL, "dropping packets from " FIRST_ADDRESS);
	expect_filled(e->buffer, 10000, 0);
	perform(e, IBV_WC_RETRY_EXC_ERR, IBV_WR_RDMA_WRITE);
	expect_stderr(NULL, "wire-not-allowed");
}
