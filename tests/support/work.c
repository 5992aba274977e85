/* Posting work, and waiting for what comes of it. */
#include "support/endpoint.h"

void build_request(const struct endpoint *e, struct request request, struct ibv_send_wr *wr,
		   struct ibv_sge *sge)
{
	*sge = (struct ibv_sge){(uintptr_t)request.local, request.length, request.lkey};
	*wr = (struct ibv_send_wr){.wr_id = request.id,
				   .sg_list = sge,
				   .num_sge = 1,
				   .opcode = request.opcode,
				   .send_flags = request.flags,
				   .imm_data = request.immediate,
				   .qp_type.xrc.remote_srqn = request.srqn};
	if (e->setup.type == IBV_QPT_UD) {
		wr->wr.ud.ah = request.ah;
		wr->wr.ud.remote_qpn = request.qpn;
		wr->wr.ud.remote_qkey = request.qkey;
	} else if (request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
		   request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr->wr.atomic.remote_addr = request.remote;
		wr->wr.atomic.compare_add = request.compare_add;
		wr->wr.atomic.swap = request.swap;
		wr->wr.atomic.rkey = request.rkey;
	} else {
		wr->wr.rdma.remote_addr = request.remote;
		wr->wr.rdma.rkey = request.rkey;
	}
}

int post_request(const struct endpoint *e, struct request request)
{
	struct ibv_send_wr wr, *bad = NULL;
	struct ibv_sge sge;

	build_request(e, request, &wr, &sge);
	int error = ibv_post_send(e->qp, &wr, &bad);
	if (error && bad != &wr)
		fail_with("ibv_post_send returned %d without setting bad_wr", error);
	return error;
}

int post_receive_request(const struct endpoint *e, struct request request)
{
	struct ibv_sge sge = {(uintptr_t)request.local, request.length, request.lkey};
	struct ibv_recv_wr wr = {.wr_id = request.id, .sg_list = &sge, .num_sge = 1}, *bad = NULL;
	int error = e->srq ? ibv_post_srq_recv(e->srq, &wr, &bad) : ibv_post_recv(e->qp, &wr, &bad);

	if (error && bad != &wr)
		fail_with("posting a receive returned %d without setting bad_wr", error);
	return error;
}

struct ibv_wc next_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count;

	for (struct wait wait = {0}; (count = ibv_poll_cq(cq, 1, &wc)) == 0;)
		keep_waiting(&wait, "a completion");
	if (count != 1)
		fail_with("ibv_poll_cq returned %d", count);
	return wc;
}

struct ibv_wc expect_completion(struct ibv_cq *cq, enum ibv_wc_status status)
{
	struct ibv_wc wc = next_completion(cq);

	if (wc.status != status)
		fail_with("request %llu completed with %d (%s), not %d (%s)",
			  (unsigned long long)wc.wr_id, wc.status, ibv_wc_status_str(wc.status),
			  status, ibv_wc_status_str(status));
	return wc;
}

void expect_no_completion(struct ibv_cq *cq)
{
	for (int round = 0; round <= 4; round++) {
		struct ibv_wc wc = {0};

		sleep_ms(round ? QUIET_MS / 4 : 0);
		if (ibv_poll_cq(cq, 1, &wc) != 0)
			fail_with("request %llu completed with %d (%s), and none should have",
				  (unsigned long long)wc.wr_id, wc.status,
				  ibv_wc_status_str(wc.status));
	}
}

static struct ibv_async_event next_event(struct ibv_context *context)
{
	struct ibv_async_event event;

	wait_until(is_readable(context->async_fd, 0));
	if (ibv_get_async_event(context, &event))
		fail_with("ibv_get_async_event: %m");
	ibv_ack_async_event(&event);
	return event;
}

struct ibv_async_event expect_event(struct ibv_context *context, enum ibv_event_type type)
{
	struct ibv_async_event event = next_event(context);

	if (event.event_type != type)
		fail_with("the event is \"%s\", not \"%s\"", ibv_event_type_str(event.event_type),
			  ibv_event_type_str(type));
	return event;
}

void expect_no_event(struct ibv_context *context)
{
	if (is_readable(context->async_fd, QUIET_MS))
		fail_with("unexpected event \"%s\"",
			  ibv_event_type_str(next_event(context).event_type));
}

struct ibv_cq *next_notification(struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq;
	void *context;

	wait_until(is_readable(channel->fd, 0));
	if (ibv_get_cq_event(channel, &cq, &context))
		fail_with("ibv_get_cq_event: %m");
	assert_ptr_equal(context, cq->cq_context);
	ibv_ack_cq_events(cq, 1);
	return cq;
}
