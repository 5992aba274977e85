/* rdma_cm with several devices. */

#include "cm/common.h"
#include "support/endpoint.h"

#define THREE_DEVICES .env = "ANYVERBS_DEVICES=3"

static void expect_device(const struct rdma_cm_id *id, const char *node)
{
	assert_non_null(id->verbs);
	assert_string_equal(id->verbs->device->dev_name, node);
	assert_int_equal(id->port_num, 1);
}

TEST(bind__picks_the_device_by_address, THREE_DEVICES, .each = EACH_LINK)
{
	static const char *const cases[][2] = {{"127.0.0.1", "uverbs0"},
					       {"127.0.0.2", "uverbs1"},
					       {"127.0.0.3", "uverbs2"},
					       {"127.0.0.4", "uverbs0"}};

	for (unsigned i = 0; i < 4; i++) {
		struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);

		assert_ok(rdma_bind_addr(id, address(cases[i][0], PORT)));
		expect_device(id, cases[i][1]);
	}
}

TEST_PAIR(connect__joins_the_devices_of_both_addresses, THREE_DEVICES, .each = EACH_LINK)
{
	if (!is_first(peer)) {
		struct rdma_cm_id *listener = listen_on("0.0.0.0", RDMA_PS_TCP, 4);

		barrier(peer);
		expect_device(accept_one(listener), "uverbs1");
		expect_device(accept_one(listener), "uverbs2");
		return;
	}
	barrier(peer);
	expect_device(connect_one("127.0.0.2"), "uverbs1");

	struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);

	assert_ok(rdma_bind_addr(id, address("127.0.0.1", 0)));
	resolve(id, "127.0.0.3", PORT);
	add_qp(id);
	assert_ok(rdma_connect(id, &(struct rdma_conn_param){.retry_count = 7}));
	await_event(id->channel, RDMA_CM_EVENT_ESTABLISHED);
	expect_device(id, "uverbs0");

	/* A WRITE of no bytes needs no key, and succeeds only if both paths are right. */
	struct ibv_send_wr wr = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED},
			   *bad;

	assert_ok(ibv_post_send(id->qp, &wr, &bad));
	expect_completion(id->qp->send_cq, IBV_WC_SUCCESS);
}
