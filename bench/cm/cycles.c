/* Connects and disconnects between two processes, as a program would: QPs and all. */
#include "../scale/measure.h"
#include "cm/common.h"

#define WARM_UP 5000

struct side {
	struct rdma_event_channel *channel;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
};

static struct rdma_cm_id *next_event(const struct side *side, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	assert_ok(rdma_get_cm_event(side->channel, &event));
	assert_int_equal(event->event, type);
	struct rdma_cm_id *id = event->id;

	assert_ok(rdma_ack_cm_event(event));
	return id;
}

static void create_qp(const struct side *side, struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attributes = {.qp_type = IBV_QPT_RC,
					      .send_cq = side->cq,
					      .recv_cq = side->cq,
					      .cap = {16, 16, 1, 1, 0}};

	assert_ok(rdma_create_qp(id, side->pd, &attributes));
}

static void visit(const struct side *side)
{
	struct rdma_cm_id *id = new_id(side->channel, RDMA_PS_TCP);

	resolve(id, host(), PORT);
	create_qp(side, id);
	assert_ok(rdma_connect(id, NULL));
	next_event(side, RDMA_CM_EVENT_ESTABLISHED);
	assert_ok(rdma_disconnect(id));
	next_event(side, RDMA_CM_EVENT_DISCONNECTED);
	destroy_id(id);
}

static void serve(const struct side *side)
{
	struct rdma_cm_id *id = next_event(side, RDMA_CM_EVENT_CONNECT_REQUEST);

	create_qp(side, id);
	assert_ok(rdma_accept(id, NULL));
	next_event(side, RDMA_CM_EVENT_ESTABLISHED);
	next_event(side, RDMA_CM_EVENT_DISCONNECTED);
	assert_ok(rdma_disconnect(id));
	destroy_id(id);
}

static void repeat(struct peer *peer, const struct side *side, size_t times)
{
	barrier(peer);
	while (times--)
		(is_first(peer) ? visit : serve)(side);
	barrier(peer);
}

static double growth_of_both(struct peer *peer, uint64_t before, uint64_t after)
{
	return (double)(int64_t)(after - before + exchange_number(peer, after - before));
}

TEST_PAIR(cycles, .seconds = 600)
{
	pin_to(is_first(peer));

	struct rdma_cm_id *own = new_id(NULL, RDMA_PS_TCP);

	assert_ok(rdma_bind_addr(own, address(host(), is_first(peer) ? 0 : PORT)));
	assert_ok(rdma_listen(own, 1));
	struct side side = {own->channel, own->pd, ibv_create_cq(own->verbs, 32, NULL, NULL, 0)};

	repeat(peer, &side, WARM_UP);
	uint64_t descriptors = count_entries("/proc/self/fd"), memory = memory_bytes();
	double start = seconds();

	repeat(peer, &side, scale());
	double rate = (double)scale() / (seconds() - start);
	double more_memory = growth_of_both(peer, memory, memory_bytes());
	double more_descriptors = growth_of_both(peer, descriptors, count_entries("/proc/self/fd"));

	if (!is_first(peer))
		return;
	print_figure("rate", rate);
	print_figure("memory", more_memory / (double)scale());
	print_figure("descriptors", more_descriptors);
}
