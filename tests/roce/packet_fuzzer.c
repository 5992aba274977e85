/*
 * Packets into the parser, and on into a connected QP with requests of its own in flight. Regions
 * are heap blocks of their exact size, so AddressSanitizer sees any access that a key does not
 * allow.
 */
#include <sanitizer/asan_interface.h>
#include <stdlib.h>

#include "roce/model.h"

#define REGION_BYTES 3001
#define FILLING 0x77
#define FIRST_PSN (AV_PSN_MASK - 2)

enum region {
	OPEN,
	READABLE,
	CLOSED,
	REGIONS
};

/* An input is one byte of setup, and then steps: an action, a value, and for a packet its bytes. */
enum action {
	PACKET_AS_IT_IS,
	PACKET_WITH_A_KEY, /* and a PSN and a length that may fit; plus an enum region */
	REQUEST = PACKET_WITH_A_KEY + REGIONS,
	RECEIVE,
	PASS_TIME,
	ACTIONS
};

static struct ibv_mr *regions[REGIONS];
static unsigned requests, receives;

int LLVMFuzzerInitialize(int *argc AV_UNUSED, char ***argv AV_UNUSED)
{
	static const unsigned access[REGIONS] = {MODEL_ACCESS, IBV_ACCESS_REMOTE_READ, 0};

	setenv("ANYVERBS_QUIET", "1", 1);
	model_start();
	for (unsigned i = 0; i < REGIONS; i++)
		regions[i] = model_register(memset(malloc(REGION_BYTES), FILLING, REGION_BYTES),
					    REGION_BYTES, access[i]);
	ASAN_POISON_MEMORY_REGION(regions[CLOSED]->addr, REGION_BYTES);
	return 0;
}

static void take_packet(struct node *node, enum action action, const uint8_t *input, size_t length)
{
	static const uint8_t full[AV_MAX_PAYLOAD];
	uint8_t *bytes = memcpy(malloc(length + 1), input, length);
	struct av_envelope envelope = {.dest = av_gid_from_ipv4("\1\2\3\4")};
	struct av_packet packet;

	ASAN_POISON_MEMORY_REGION(bytes + length, 1);
	if (av_packet_parse(&packet, bytes, length)) {
		av_icrc_check(&envelope, bytes, length);
		if (action != PACKET_AS_IT_IS) {
			const struct ibv_mr *mr = regions[action - PACKET_WITH_A_KEY];

			packet.rkey = mr->rkey;
			packet.address = (uintptr_t)mr->addr + (int16_t)packet.address;
			packet.psn = (FIRST_PSN + packet.psn % 32) & AV_PSN_MASK;
			packet.srq_number = node->srq ? node->srq->ibv.handle : 0;
		}
		if (action != PACKET_AS_IT_IS && packet.length == 1) {
			packet.payload = full;
			packet.length = node->flow.mtu;
		}
		model_inject(node, &packet);
	}
	free(bytes);
}

/* Buffers end where the region ends. */
static struct ibv_sge buffer_of(uint32_t length)
{
	return (struct ibv_sge){(uintptr_t)regions[OPEN]->addr + REGION_BYTES - length, length,
				regions[OPEN]->lkey};
}

static void post_request(struct node *node, uint8_t value)
{
	struct ibv_send_wr wr = {.opcode = value % (IBV_WR_ATOMIC_FETCH_AND_ADD + 1)};

	if (!node->srq && requests++ < MODEL_DEPTH)
		model_post(node, wr, buffer_of(wr.opcode > IBV_WR_RDMA_READ ? 8 : value * 4));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const enum ibv_qp_type types[] = {IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC,
						 IBV_QPT_XRC_SEND};
	const uint8_t *readable = regions[READABLE]->addr;
	struct node *node = &model.nodes[1];

	if (!size)
		return 0;
	requests = receives = 0;
	model.weather.loss = 1000;
	model_connect(types[data[0] % 4],
		      (struct ibv_qp_attr){.path_mtu = IBV_MTU_256 + data[0] / 4 % 4,
					   .sq_psn = FIRST_PSN,
					   .timeout = 10,
					   .retry_cnt = data[0] / 16 % 2,
					   .rnr_retry = 1,
					   .max_rd_atomic = data[0] / 32});
	for (size_t at = 1; at + 2 <= size;) {
		enum action action = data[at] % ACTIONS;
		size_t value = data[at + 1];

		at += 2;
		if (action == PASS_TIME) {
			model_step();
		} else if (action == REQUEST) {
			post_request(node, value);
		} else if (action == RECEIVE && receives++ < MODEL_DEPTH) {
			model_post_receive(node, 0, buffer_of(value * 8));
		} else if (action < REQUEST) {
			take_packet(node, action, data + at, AV_MIN(value, size - at));
			at += value;
		}
	}
	model_disconnect();
	if (readable[0] != FILLING || memcmp(readable, readable + 1, REGION_BYTES - 1) != 0)
		abort();
	return 0;
}
