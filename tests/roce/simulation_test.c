/*
 * Every kind of request, in both directions at once, through loss, duplication and reordering. Both
 * ends derive message n from its number, so each can tell a lost, doubled or misplaced one.
 */
#include "roce/model.h"
#include "support/harness.h"

#define SLOT_BYTES 20480
#define LONGEST_INLINE 64
#define POISON 0x5a

struct message {
	enum ibv_wr_opcode opcode;
	uint32_t length, offset; /* in the reference bytes, which are its content */
};

struct memory {
	uint64_t sum;
	uint8_t reference[2 * SLOT_BYTES];
	uint8_t results[MODEL_DEPTH][SLOT_BYTES], receives[MODEL_DEPTH][SLOT_BYTES];
	uint8_t targets[MODEL_DEPTH][SLOT_BYTES];
};

/* One direction. */
struct stream {
	struct node *node;
	struct memory *memory;
	struct ibv_mr *mr;
	uint64_t salt, count, mtu;
	uint64_t posted, completed, sum_posted, sum_completed;
	uint64_t receives_posted, receives_completed, next_to_arrive;
};

static struct message message_number(const struct stream *stream, uint64_t number)
{
	static const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND,
						     IBV_WR_SEND_WITH_IMM,
						     IBV_WR_RDMA_WRITE,
						     IBV_WR_RDMA_WRITE_WITH_IMM,
						     IBV_WR_RDMA_READ,
						     IBV_WR_ATOMIC_FETCH_AND_ADD,
						     IBV_WR_ATOMIC_CMP_AND_SWP};
	uint64_t dice[4];

	fill_pattern(dice, sizeof(dice), stream->salt + number);

	uint64_t packets = dice[1] % 256 ? 1 + (dice[1] % 4 == 1) * 2 : 70;
	uint64_t length = dice[2] % (AV_MIN(packets * stream->mtu, SLOT_BYTES) + 1);

	return (struct message){opcodes[dice[0] % AV_COUNT(opcodes)], length, dice[3] % SLOT_BYTES};
}

static bool is_write(struct message message)
{
	return message.opcode == IBV_WR_RDMA_WRITE || message.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static bool is_atomic(struct message message)
{
	return message.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
	       message.opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

static bool takes_receive(struct message message)
{
	return message.opcode != IBV_WR_RDMA_WRITE && message.opcode != IBV_WR_RDMA_READ &&
	       !is_atomic(message);
}

static void expect_content(const struct stream *stream, const void *bytes, struct message message)
{
	assert_ok(memcmp(bytes, stream->memory->reference + message.offset, message.length));
}

static void post_next(struct stream *stream)
{
	uint64_t number = stream->posted++, slot = number % MODEL_DEPTH;
	struct message message = message_number(stream, number);
	struct memory *memory = stream->memory;
	struct ibv_sge sge = {(uintptr_t)memory->reference + message.offset, message.length,
			      stream->mr->lkey};
	struct ibv_send_wr wr = {.wr_id = number,
				 .opcode = message.opcode,
				 .send_flags = number % 97 ? 0 : IBV_SEND_FENCE,
				 .imm_data = number,
				 .wr.rdma = {(uintptr_t)memory->targets[slot], stream->mr->rkey}};

	/* A WRITE that ran again after its completion would show here. */
	expect_filled(memory->targets[slot], 8, POISON);
	if (message.opcode == IBV_WR_RDMA_READ) {
		wr.wr.rdma.remote_addr = sge.addr;
		sge.addr = (uintptr_t)memory->results[slot];
	} else if (is_atomic(message)) {
		bool adding = message.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;

		sge = (struct ibv_sge){(uintptr_t)memory->results[slot], 8, stream->mr->lkey};
		wr.wr.atomic.remote_addr = (uintptr_t)&memory->sum;
		wr.wr.atomic.rkey = stream->mr->rkey;
		wr.wr.atomic.compare_add = adding ? message.offset : stream->sum_posted;
		wr.wr.atomic.swap = stream->sum_posted += message.offset;
	} else if (message.length <= LONGEST_INLINE && number % 2) {
		wr.send_flags |= IBV_SEND_INLINE;
	}
	model_post(stream->node, wr, sge);
}

static void check_completion(struct stream *stream, const struct ibv_wc *wc)
{
	uint64_t number = stream->completed++, slot = number % MODEL_DEPTH;
	struct message message = message_number(stream, number);
	struct memory *memory = stream->memory;

	assert_int_equal(wc->status, IBV_WC_SUCCESS);
	assert_int_equal(wc->wr_id, number);
	if (is_write(message)) {
		expect_content(stream, memory->targets[slot], message);
		memset(memory->targets[slot], POISON, 8);
	} else if (message.opcode == IBV_WR_RDMA_READ) {
		expect_content(stream, memory->results[slot], message);
	} else if (is_atomic(message)) {
		assert_memory_equal(memory->results[slot], &stream->sum_completed, 8);
		stream->sum_completed += message.offset;
	}
}

static void skip_to_next_arrival(struct stream *stream)
{
	while (stream->next_to_arrive < stream->count &&
	       !takes_receive(message_number(stream, stream->next_to_arrive)))
		stream->next_to_arrive++;
}

static void check_arrival(struct stream *stream, const struct ibv_wc *wc)
{
	uint64_t number = stream->next_to_arrive++;
	struct message message = message_number(stream, number);

	assert_int_equal(wc->status, IBV_WC_SUCCESS);
	assert_int_equal(wc->wr_id, stream->receives_completed++);
	assert_int_equal(wc->byte_len, message.length);
	assert_int_equal(wc->opcode, is_write(message) ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
	if (message.opcode != IBV_WR_SEND)
		assert_int_equal(wc->imm_data, number);
	if (!is_write(message))
		expect_content(stream, stream->memory->receives[wc->wr_id % MODEL_DEPTH], message);
	skip_to_next_arrival(stream);
}

/* Receives come late and in batches, so that RNR NAKs join in. */
static void replenish(struct stream *stream)
{
	if (stream->receives_posted != stream->receives_completed || random_below(4))
		return;
	for (unsigned i = 0; i < MODEL_DEPTH; i++)
		model_post_receive(stream->node->peer, stream->receives_posted++,
				   (struct ibv_sge){(uintptr_t)stream->memory->receives[i],
						    SLOT_BYTES, stream->mr->lkey});
}

static bool tend(struct stream *stream)
{
	struct ibv_wc wc;

	while (av_cq_poll(&stream->node->peer->recv_cq->ibv, 1, &wc) > 0)
		check_arrival(stream, &wc);
	while (av_cq_poll(&stream->node->send_cq->ibv, 1, &wc) > 0)
		check_completion(stream, &wc);
	replenish(stream);
	while (stream->posted < AV_MIN(stream->count, stream->completed + MODEL_DEPTH))
		post_next(stream);
	return stream->completed < stream->count;
}

static struct stream open_stream(struct node *node, uint64_t count)
{
	struct stream stream = {.node = node,
				.memory = map_pages(sizeof(struct memory)),
				.salt = random_number(),
				.count = count,
				.mtu = node->flow.mtu};

	stream.mr = model_register(stream.memory, sizeof(struct memory), MODEL_ACCESS);
	fill_pattern(stream.memory->reference, sizeof(stream.memory->reference), stream.salt);
	for (unsigned i = 0; i < MODEL_DEPTH; i++)
		memset(stream.memory->targets[i], POISON, 8);
	skip_to_next_arrival(&stream);
	return stream;
}

static void simulate(enum ibv_qp_type type, enum ibv_mtu mtu, struct weather weather,
		     uint64_t messages)
{
	uint64_t backwards = type == IBV_QPT_RC ? messages / 2 : 0;

	fill_pattern(weather.dice, sizeof(weather.dice), random_number());
	model.weather = weather;
	model_connect(type, (struct ibv_qp_attr){.path_mtu = mtu,
						 .sq_psn = AV_PSN_MASK - random_below(messages / 4),
						 .timeout = 16,
						 .retry_cnt = 7,
						 .rnr_retry = 7,
						 .min_rnr_timer = 1,
						 .max_rd_atomic = 1 << random_below(5)});

	struct stream streams[] = {open_stream(&model.nodes[0], messages - backwards),
				   open_stream(&model.nodes[1], backwards)};

	while (tend(&streams[0]) + (backwards && tend(&streams[1])))
		assert_true(model_step());
	while (model_step())
		continue;
	for (unsigned i = 0; i < 1 + !!backwards; i++) {
		tend(&streams[i]);
		assert_int_equal(streams[i].next_to_arrive, streams[i].count);
		assert_int_equal(streams[i].memory->sum, streams[i].sum_posted);
	}
	model_disconnect();
}

/* Twenty connections: each MTU in each weather, and a third of them on XRC. */
static void simulate_all(uint64_t messages)
{
	static const struct weather weathers[] = {
		{.loss = 100, .duplication = 100, .reordering = 100},
		{.loss = 10, .duplication = 10, .reordering = 10},
		{.loss = 100},
		{.loss = 1, .duplication = 100, .reordering = 30}};

	model_start();
	for (unsigned i = 0; i < 20; i++)
		simulate(i % 3 == 2 ? IBV_QPT_XRC_SEND : IBV_QPT_RC, IBV_MTU_256 + i % 5,
			 weathers[i % 4], messages / 20);
}

TEST(simulation__short)
{
	simulate_all(20000);
}

TEST(simulation__a_million_messages)
{
	simulate_all(1000000);
}
