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

static void build_operation(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	switch (wr->opcode) {
	case IBV_WR_SEND:
		return ibv_wr_send(qp);
	case IBV_WR_SEND_WITH_IMM:
		return ibv_wr_send_imm(qp, wr->imm_data);
	case IBV_WR_RDMA_WRITE:
		return ibv_wr_rdma_write(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return ibv_wr_rdma_write_imm(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr,
					     wr->imm_data);
	case IBV_WR_RDMA_READ:
		return ibv_wr_rdma_read(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		return ibv_wr_atomic_fetch_add(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
					       wr->wr.atomic.compare_add);
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		return ibv_wr_atomic_cmp_swp(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
					     wr->wr.atomic.compare_add, wr->wr.atomic.swap);
	default:
		fail_with("no builder for opcode %d", wr->opcode);
	}
}

static void build_data(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	struct ibv_data_buf pieces[MAX_SGES];

	if (!(wr->send_flags & IBV_SEND_INLINE)) {
		if (wr->num_sge == 1)
			ibv_wr_set_sge(qp, wr->sg_list->lkey, wr->sg_list->addr,
				       wr->sg_list->length);
		else
			ibv_wr_set_sge_list(qp, wr->num_sge, wr->sg_list);
		return;
	}
	for (int i = 0; i < wr->num_sge; i++)
		pieces[i] =
			(struct ibv_data_buf){(void *)wr->sg_list[i].addr, wr->sg_list[i].length};
	if (wr->num_sge == 1)
		ibv_wr_set_inline_data(qp, pieces[0].addr, pieces[0].length);
	else
		ibv_wr_set_inline_data_list(qp, wr->num_sge, pieces);
}

int post_by_builders(struct ibv_qp *qp, const struct ibv_send_wr *chain)
{
	struct ibv_qp_ex *builder = ibv_qp_to_qp_ex(qp);

	assert_non_null(builder);
	ibv_wr_start(builder);
	for (const struct ibv_send_wr *wr = chain; wr; wr = wr->next) {
		builder->wr_id = wr->wr_id;
		builder->wr_flags = wr->send_flags & ~IBV_SEND_INLINE;
		build_operation(builder, wr);
		if (qp->qp_type == IBV_QPT_UD)
			ibv_wr_set_ud_addr(builder, wr->wr.ud.ah, wr->wr.ud.remote_qpn,
					   wr->wr.ud.remote_qkey);
		if (qp->qp_type == IBV_QPT_XRC_SEND)
			ibv_wr_set_xrc_srqn(builder, wr->qp_type.xrc.remote_srqn);
		build_data(builder, wr);
	}
	return ibv_wr_complete(builder);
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
