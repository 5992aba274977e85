/* What Linux takes from the network namespace and from the adapter. It needs its own namespace. */
#include <arpa/inet.h>
#include <stdio.h>

#include "common.h"

static void set_sysctl(const char *path, const char *value)
{
	FILE *file = fopen(path, "w");

	assert_non_null(file);
	assert_true(fputs(value, file) >= 0);
	assert_ok(fclose(file));
}

TEST(bind__takes_ephemeral_ports_from_ip_local_port_range)
{
	set_sysctl("/proc/sys/net/ipv4/ip_local_port_range", "20000 20009");
	for (int i = 0; i < 10; i++) {
		struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);

		assert_ok(rdma_bind_addr(id, address("0.0.0.0", 0)));
		assert_in_range(ntohs(rdma_get_src_port(id)), 20000, 20009);
	}
	assert_errno(rdma_bind_addr(new_id(NULL, RDMA_PS_TCP), address("0.0.0.0", 0)),
		     EADDRNOTAVAIL);
}

TEST(bind__follows_bindv6only)
{
	set_sysctl("/proc/sys/net/ipv6/bindv6only", "1");
	assert_ok(rdma_bind_addr(new_id(NULL, RDMA_PS_TCP), address("::", PORT)));
	assert_ok(rdma_bind_addr(new_id(NULL, RDMA_PS_TCP), address("0.0.0.0", PORT)));
}

/* The packet lifetime is 16 on Ethernet, and 18 on InfiniBand. */
TEST_PAIR(connect__adds_the_ack_delay_to_the_timeout, .each = EACH_LINK)
{
	struct rdma_cm_id *id = connect_pair(peer);
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_ok(ibv_query_qp(id->qp, &attr, IBV_QP_TIMEOUT, &init));
	assert_int_equal(attr.timeout, attr.ah_attr.is_global ? 18 : 19);
}
