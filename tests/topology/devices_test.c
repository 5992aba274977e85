/* Several devices in one process. */
#include <stdio.h>
#include <stdlib.h>

#include "support/endpoint.h"

#define TWO_DEVICES .env = "ANYVERBS_DEVICES=2"

TEST(devices__each_has_its_own_identity_and_addresses, .env = "ANYVERBS_DEVICES=16",
     .each = EACH_LINK)
{
	struct endpoint *e[16];
	struct ibv_device_attr attr[16];

	for (uint8_t i = 0; i < 16; i++) {
		e[i] = open_endpoint(.device = i);
		assert_ok(ibv_query_device(e[i]->context, &attr[i]));
		assert_int_equal(attr[i].phys_port_cnt, 1);
		assert_int_equal(attr[i].node_guid, ibv_get_device_guid(e[i]->context->device));
		for (unsigned j = 0; j < i; j++) {
			assert_int_not_equal(attr[i].node_guid, attr[j].node_guid);
			assert_string_not_equal(e[i]->context->device->name,
						e[j]->context->device->name);
			assert_string_not_equal(e[i]->context->device->dev_name,
						e[j]->context->device->dev_name);
			assert_memory_not_equal(&e[i]->local.gid, &e[j]->local.gid,
						sizeof(union ibv_gid));
			assert_true(!e[i]->local.lid || e[i]->local.lid != e[j]->local.lid);
		}
	}
}

TEST_PAIR(devices__reach_each_other, TWO_DEVICES, .each = EACH_LINK)
{
	struct endpoint *e = connect_to(peer, .device = is_first(peer));
	struct endpoint *ud = connect_to(peer, .device = is_first(peer), .type = IBV_QPT_UD);

	post_receive(ud);
	barrier(peer);
	if (is_first(peer)) {
		fill_pattern(e->buffer, 5000, 1);
		perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .length = 5000);
	}
	perform(ud, IBV_WC_SUCCESS, IBV_WR_SEND, .local = ud->buffer + 4096);
	assert_int_equal(expect_completion(ud->recv_cq, IBV_WC_SUCCESS).slid, ud->remote.lid);
	barrier(peer);
	expect_pattern(e->buffer, 5000, 1);
}

/* The buffer of e, as registered on the device of other. */
static struct ibv_mr *register_on(const struct endpoint *other, const struct endpoint *e)
{
	return register_memory(other->pd, e->buffer, e->setup.size, FULL_ACCESS);
}

TEST(key__of_one_device_is_refused_on_another, TWO_DEVICES)
{
	struct endpoint *a = open_endpoint(.device = 0), *b = open_endpoint(.device = 1);
	char text[96];

	connect_locally(a, b);
	perform(a, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	perform(a, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE, .rkey = register_on(a, b)->rkey);
	expect_stderr(NULL, "[rkey-device]");

	a = open_endpoint(.device = 0), b = open_endpoint(.device = 1);
	connect_locally(a, b);
	perform(a, IBV_WC_LOC_PROT_ERR, IBV_WR_RDMA_WRITE, .lkey = register_on(b, a)->lkey);
	expect_stderr(NULL, "[lkey-device]");
	snprintf(text, sizeof(text), "registered on %.16s, but the QP is on %.16s",
		 b->context->device->name, a->context->device->name);
	expect_stderr(NULL, text);

	a = open_endpoint(.device = 0), b = open_endpoint(.device = 1);
	connect_locally(a, b);
	post_receive(b, .lkey = register_on(a, b)->lkey);
	perform(a, IBV_WC_REM_OP_ERR, IBV_WR_SEND);
	expect_completion(b->recv_cq, IBV_WC_LOC_PROT_ERR);
	expect_stderr(NULL, "[recv-key-device]");
}

TEST(objects__of_two_devices_do_not_combine, TWO_DEVICES)
{
	struct endpoint *a = open_endpoint(.device = 0, .with_channel = true, .with_srq = true);
	struct endpoint *b = open_endpoint(.device = 1);
	const struct ibv_qp_init_attr good = {.send_cq = b->send_cq,
					      .recv_cq = b->recv_cq,
					      .cap = {1, 1, 1, 1},
					      .qp_type = IBV_QPT_RC};
	struct ibv_qp_init_attr bad[] = {good, good, good};

	bad[0].send_cq = a->send_cq;
	bad[1].recv_cq = a->recv_cq;
	bad[2].srq = a->srq;
	for (unsigned i = 0; i < 3; i++)
		assert_errno(!ibv_create_qp(b->pd, &bad[i]), EINVAL);
	assert_errno(!ibv_create_cq(b->context, 8, NULL, a->channel, 0), EINVAL);
	expect_stderr(NULL, "[other-device]");
}

TEST(address__of_another_device_does_not_reach_the_qp, TWO_DEVICES, .each = EACH_LINK)
{
	struct endpoint *a = open_endpoint(.device = 0, SHORT_TIMEOUT),
			*b = open_endpoint(.device = 1);

	b->local.lid = a->local.lid;
	b->local.gid = a->local.gid;
	connect_locally(a, b);
	perform(a, IBV_WC_RETRY_EXC_ERR, IBV_WR_RDMA_WRITE);
	expect_stderr(NULL, "[peer-port]");
	expect_stderr(NULL, "0:1, but the target");
}

static uint64_t sent_words(const struct endpoint *e)
{
	char path[320];

	snprintf(path, sizeof(path), "%s/ports/1/counters/port_xmit_data",
		 e->context->device->ibdev_path);
	char *text = read_text(path);
	uint64_t words = strtoull(text, NULL, 10);

	assert_true(*text);
	free(text);
	return words;
}

TEST(counters__are_each_devices_own, .env = "ANYVERBS_DEVICES=3")
{
	struct endpoint *e[] = {open_endpoint(.device = 0), open_endpoint(.device = 1),
				open_endpoint(.device = 2)};

	connect_locally(e[1], e[2]);
	perform(e[1], IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .length = 4000);
	perform(e[2], IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .length = 400);
	assert_int_equal(sent_words(e[0]), 0);
	assert_int_equal(sent_words(e[1]), 1000);
	assert_int_equal(sent_words(e[2]), 100);
}
