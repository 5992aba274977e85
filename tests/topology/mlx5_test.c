/* The names and the GID table of a ConnectX. */
#include <stdlib.h>

#include "cm/common.h"
#include "support/endpoint.h"

#define ROCE_CONNECTX .env = "ANYVERBS_AS=mlx5 ANYVERBS_LINK=roce ANYVERBS_DEVICES=2"

TEST(mlx5__devices_have_its_names, ROCE_CONNECTX)
{
	assert_string_equal(open_endpoint(.device = 0)->context->device->name, "mlx5_0");
	assert_string_equal(open_endpoint(.device = 1)->context->device->name, "mlx5_1");
}

TEST(mlx5__each_address_has_a_v1_and_a_v2_gid, ROCE_CONNECTX)
{
	struct ibv_context *context = open_endpoint(.device = 1)->context;
	struct ibv_gid_entry entries[4];
	char *type = read_text("/sys/class/infiniband/mlx5_1/ports/1/gid_attrs/types/2");

	assert_int_equal(ibv_query_gid_table(context, entries, 4, 0), 4);
	for (unsigned i = 0; i < 4; i++) {
		assert_int_equal(entries[i].gid_type,
				 i % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1);
		assert_memory_equal(&entries[i].gid, &entries[i ^ 1].gid, sizeof(union ibv_gid));
	}
	assert_int_equal(entries[1].gid.raw[0], 0xfe);
	assert_memory_equal(entries[3].gid.raw + 10, "\xff\xff\x7f\0\0\x02", 6);
	assert_string_equal(type, "IB/RoCE v1\n");
	free(type);
}

TEST(mlx5__a_reply_takes_the_version_of_the_datagram, ROCE_CONNECTX)
{
	for (uint8_t index = 0; index < 4; index++) {
		struct endpoint *a = open_endpoint(.type = IBV_QPT_UD, .gid_index = index);
		struct endpoint *b =
			open_endpoint(.type = IBV_QPT_UD, .gid_index = index, .device = 1);
		struct ibv_ah_attr reply;

		connect_locally(a, b);
		post_receive(b);
		perform(a, IBV_WC_SUCCESS, IBV_WR_SEND);
		struct ibv_wc wc = expect_completion(b->recv_cq, IBV_WC_SUCCESS);

		assert_ok(ibv_init_ah_from_wc(b->context, 1, &wc, (void *)b->buffer, &reply));
		assert_int_equal(reply.grh.sgid_index, index);
		assert_memory_equal(&reply.grh.dgid, &a->local.gid, sizeof(union ibv_gid));
	}
}

TEST_PAIR(mlx5__rdma_cm_takes_roce_v2, ROCE_CONNECTX)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_ok(ibv_query_qp(connect_pair(peer)->qp, &attr, IBV_QP_AV, &init));
	assert_int_equal(attr.ah_attr.grh.sgid_index, 3);
}
