/* Ends that connect through librdmacm. The target listens, and its card's qpn is the port. */
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <string.h>

#include "soak/adapter.h"

struct ids {
	struct rdma_event_channel *channel;
	struct rdma_cm_id *listener, *id;
};

/* The session's seed picks a device for each end. */
static struct sockaddr_in address_of(const struct session *s, bool ours, uint16_t port)
{
	static const char *const addresses[DEVICES][2] = {{"192.0.2.1", "192.0.2.2"},
							  {"198.51.100.1", "198.51.100.2"}};
	unsigned device = (s->seed >> (ours == s->is_target)) % DEVICES;

	return (struct sockaddr_in){
		.sin_family = AF_INET,
		.sin_port = port,
		.sin_addr.s_addr = inet_addr(addresses[device][host_of(ours ? self : s->peer)])};
}

static void open_ids(struct end *end)
{
	struct ids *ids = end->state = calloc(1, sizeof(*ids));
	struct rdma_cm_id **id = end->session->is_target ? &ids->listener : &ids->id;
	struct sockaddr_in address = address_of(end->session, true, 0);

	assert_non_null(ids->channel = rdma_create_event_channel());
	assert_ok(rdma_create_id(ids->channel, id, NULL, RDMA_PS_TCP));
	assert_ok(rdma_bind_addr(*id, (struct sockaddr *)&address));
	if (ids->listener)
		assert_ok(rdma_listen(ids->listener, 4));
	end->local.qpn = rdma_get_src_port(*id);
	assert_non_null(end->e.pd = ibv_alloc_pd((*id)->verbs));
	end->e.send_cq = end->e.recv_cq =
		ibv_create_cq((*id)->verbs, 4 * QUEUE_DEPTH, NULL, NULL, 0);
	assert_non_null(end->e.send_cq);
	verbs_register(end);
}

/* A request may be meant for a dead worker that had this port before. */
static bool is_stray(const struct end *end, const struct rdma_cm_event *event)
{
	const struct ids *ids = end->state;

	return event->event == RDMA_CM_EVENT_CONNECT_REQUEST &&
	       (ids->id ||
		memcmp(event->param.conn.private_data, &end->session->seed, sizeof(uint64_t)) != 0);
}

static bool await_event(struct end *end, enum rdma_cm_event_type wanted)
{
	struct ids *ids = end->state;
	struct rdma_cm_event *event;

	next_step(end->session, rdma_event_str(wanted));
	while (!is_alone(end->session)) {
		if (!await_briefly(ids->channel->fd))
			continue;
		assert_ok(rdma_get_cm_event(ids->channel, &event));
		struct rdma_cm_event copy = *event;
		bool stray = is_stray(end, event);

		assert_ok(rdma_ack_cm_event(event));
		if (stray) {
			assert_ok(rdma_destroy_id(copy.id));
			continue;
		}
		ids->id = copy.id;
		if (copy.event == wanted)
			return true;
		if (copy.event == RDMA_CM_EVENT_ADDR_ERROR && has_met_flap(end->session))
			leave(end->session);
		excuse(end->session, rdma_event_str(copy.event), copy.status,
		       copy.status == -ETIMEDOUT);
	}
	return false;
}

static bool find_route(struct end *end)
{
	struct ids *ids = end->state;
	struct sockaddr_in address = address_of(end->session, false, (uint16_t)end->remote.qpn);

	assert_ok(rdma_resolve_addr(ids->id, NULL, (struct sockaddr *)&address, TIMEOUT_MS));
	if (!await_event(end, RDMA_CM_EVENT_ADDR_RESOLVED))
		return false;
	assert_ok(rdma_resolve_route(ids->id, TIMEOUT_MS));
	return await_event(end, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

static bool connect_ids(struct end *end)
{
	struct ids *ids = end->state;
	uint8_t timeout = timeout_of(end->session);
	struct ibv_qp_init_attr attributes = {
		.send_cq = end->e.send_cq,
		.recv_cq = end->e.recv_cq,
		.cap = {QUEUE_DEPTH, QUEUE_DEPTH, MAX_SGES, MAX_SGES, MAX_INLINE},
		.qp_type = IBV_QPT_RC};
	struct rdma_conn_param parameters = {.private_data = &end->session->seed,
					     .private_data_len = sizeof(uint64_t),
					     .responder_resources = 16,
					     .initiator_depth = 16,
					     .retry_count = 7,
					     .rnr_retry_count = 7};

	if (!(ids->listener ? await_event(end, RDMA_CM_EVENT_CONNECT_REQUEST) : find_route(end)))
		return false;
	assert_ok(rdma_set_option(ids->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout,
				  sizeof(timeout)));
	if (rdma_create_qp(ids->id, end->e.pd, &attributes) ||
	    (ids->listener ? rdma_accept : rdma_connect)(ids->id, &parameters)) {
		excuse(end->session, "connecting failed", errno, false);
		return false;
	}
	end->e.qp = ids->id->qp;
	return await_event(end, RDMA_CM_EVENT_ESTABLISHED);
}

static void close_ids(struct end *end)
{
	struct ids *ids = end->state;

	if (ids->id && ids->id->qp) {
		if (random_below(2))
			rdma_disconnect(ids->id);
		rdma_destroy_qp(ids->id);
	}
	if (ids->id)
		assert_ok(rdma_destroy_id(ids->id));
	if (ids->listener)
		assert_ok(rdma_destroy_id(ids->listener));
	assert_ok(ibv_destroy_cq(end->e.send_cq));
	assert_ok(ibv_dealloc_pd(end->e.pd));
	rdma_destroy_event_channel(ids->channel);
	free(ids);
}

const struct adapter cm_adapter = {
	COUNTER_CM, open_ids,   connect_ids,    verbs_post, verbs_post_receives,
	verbs_poll, verbs_halt, verbs_withdraw, close_ids};
