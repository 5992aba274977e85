#include "plain_peer.h"

#include <arpa/inet.h>

#include "scif/proxy/wire.h"
#include "support/endpoint.h"

static struct sockaddr_in loopback_at(uint16_t port)
{
	return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
}

static struct plain_peer equip(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = {
		.cap = {16, 16, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = true};
	struct plain_peer plain = {.id = id, .memory = map_pages(REGION_BYTES)};

	assert_ok(rdma_create_qp(id, NULL, &attr));
	plain.mr = register_memory(id->pd, plain.memory, REGION_BYTES, FULL_ACCESS);
	return plain;
}

struct plain_peer connect_plainly(struct side *side, uint16_t rdma_port, bool as_proxy)
{
	struct sockaddr_in address = loopback_at(rdma_port);
	struct rdma_conn_param param = {GREETING,         as_proxy ? GREETING_BYTES : 0, 16, 16,
					.retry_count = 7, .rnr_retry_count = 7};
	struct rdma_cm_id *id;

	assert_ok(avp_listen(side->client, LOOPBACK, rdma_port));
	assert_ok(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	assert_ok(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, TIMEOUT_MS));
	assert_ok(rdma_resolve_route(id, TIMEOUT_MS));

	struct plain_peer plain = equip(id);

	assert_ok(rdma_connect(id, &param));
	side->connection = avp_accept(side->client, TIMEOUT_MS);
	assert_true(side->connection >= 0);
	return plain;
}

struct plain_peer accept_plainly(struct peer *peer)
{
	struct sockaddr_in address = loopback_at(RDMA_PORT);
	struct rdma_cm_id *listener, *id;

	assert_ok(rdma_create_id(NULL, &listener, NULL, RDMA_PS_TCP));
	assert_ok(rdma_bind_addr(listener, (struct sockaddr *)&address));
	assert_ok(rdma_listen(listener, 1));
	barrier(peer);
	assert_ok(rdma_get_request(listener, &id));

	struct plain_peer plain = equip(id);

	assert_ok(rdma_accept(id, NULL));
	return plain;
}

void plain_receive(const struct plain_peer *plain, size_t offset, uint32_t length)
{
	struct ibv_sge sge = {(uintptr_t)plain->memory + offset, length, plain->mr->lkey};
	struct ibv_recv_wr *bad;

	assert_ok(ibv_post_recv(plain->id->qp, &(struct ibv_recv_wr){.sg_list = &sge, .num_sge = 1},
				&bad));
}

void plain_send(const struct plain_peer *plain, uint32_t length, enum ibv_wc_status status)
{
	struct ibv_sge sge = {(uintptr_t)plain->memory, length, plain->mr->lkey};
	struct ibv_send_wr *bad, wr = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND};

	assert_ok(ibv_post_send(plain->id->qp, &wr, &bad));
	expect_completion(plain->id->send_cq, status);
}
