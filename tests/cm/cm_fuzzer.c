/*
 * The input is a script of steps for a program and for the network. Besides raw datagrams, it can
 * alter those that the connection manager has sent, whose random ids no fuzzer would guess.
 */
#include <stdlib.h>

#include "wire.h"

#define MAX_STEPS 200

struct script {
	const uint8_t *next, *end;
};

static uint8_t next(struct script *script)
{
	return script->next < script->end ? *script->next++ : 0;
}

static uint16_t next_space(struct script *script)
{
	static const uint16_t spaces[] = {RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_IB};

	return spaces[next(script) % AV_COUNT(spaces)];
}

static void inject_raw(struct script *script)
{
	uint8_t mad[AV_MAD_BYTES], again[AV_MAD_BYTES], third[AV_MAD_BYTES];
	struct av_cm_message message;

	for (size_t i = 0; i < sizeof(mad); i++)
		mad[i] = next(script);
	wire_inject(mad);
	if (!av_cm_decode(mad, &message))
		return;
	av_cm_encode(&message, again);
	if (!av_cm_decode(again, &message))
		abort();
	av_cm_encode(&message, third);
	if (memcmp(again, third, sizeof(again)) != 0)
		abort();
}

static void carry(struct script *script, bool again)
{
	uint8_t mad[AV_MAD_BYTES];

	if (!wire.count)
		return;
	unsigned index = next(script) % wire.count;

	memcpy(mad, wire.mads[index], sizeof(mad));
	if (!again)
		wire_take(index, mad);
	for (unsigned changes = next(script) % 4; changes; changes--) {
		uint8_t offset = next(script);

		mad[offset] = next(script);
	}
	wire_inject(mad);
}

static void call(struct script *script)
{
	struct end *end = &wire.ends[next(script) % wire.end_count];
	struct av_cm_terms terms = wire_terms(end);
	struct ibv_qp_attr attr = {0};
	int mask;

	if (!end->id)
		return;
	switch (next(script) % 7) {
	case 0:
		av_cm_accept(end->id, &terms);
		break;
	case 1:
		av_cm_accept(end->id, NULL);
		break;
	case 2:
		av_cm_reject(end->id, AV_CM_REJ_CONSUMER, &terms);
		break;
	case 3:
		av_cm_disconnect(end->id);
		break;
	case 4:
		av_cm_data_arrived(end->id);
		break;
	case 5:
		attr.qp_state = next(script) % IBV_QPS_SQD;
		av_cm_qp_attr(end->id, &attr, &mask);
		break;
	default:
		wire_destroy(end);
	}
}

/* Whatever arrives, a program hears of each stage at most once, and of only one ending. */
static void check_events(const struct end *end)
{
	for (unsigned type = 0; type < AV_COUNT(end->events); type++)
		if (end->events[type] > 1)
			abort();
	if (end->events[AV_CM_EVENT_REJECTED] + end->events[AV_CM_EVENT_UNREACHABLE] +
		    end->events[AV_CM_EVENT_DISCONNECTED] >
	    1)
		abort();
}

static void step(struct script *script)
{
	uint8_t choice = next(script) % 8;

	if (choice == 0)
		wire_connect(next_space(script));
	else if (choice <= 2)
		carry(script, choice == 2);
	else if (choice <= 4)
		call(script);
	else if (choice == 5)
		wire_pass_time(AV_MILLISECOND << next(script) % 22);
	else if (choice == 6)
		wire.refused = !wire.refused;
	else
		inject_raw(script);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct script script = {data, data + size};

	wire_reset();
	wire_listen(RDMA_PS_TCP);
	wire_listen(RDMA_PS_UDP);
	wire_listen(RDMA_PS_IB);
	for (int steps = 0; steps < MAX_STEPS && script.next < script.end; steps++)
		step(&script);
	for (unsigned i = 0; i < wire.end_count; i++)
		check_events(&wire.ends[i]);
	return 0;
}
