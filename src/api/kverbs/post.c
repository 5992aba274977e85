/* Work requests, translated and posted one at a time. */
#include "api/kverbs/objects.h"

static int copy_sges(const char *call, struct ib_pd *pd, const struct ib_sge *from, int count,
		     uint32_t limit, struct ibv_sge to[AV_MAX_SGE])
{
	if ((uint32_t)count > limit)
		return av_fail_call(call, "num_sge", OVER_LIMIT, (uint32_t)count, limit);
	for (int i = 0; i < count; i++)
		to[i] = (struct ibv_sge){from[i].addr, from[i].length,
					 from[i].lkey == LOCAL_DMA_LKEY
						 ? behind(pd, pd)->local_dma->ibv.lkey
						 : from[i].lkey};
	return 0;
}

static struct av_atomic masked_atomic(const struct ib_send_wr *wr)
{
	if (wr->opcode == IB_WR_MASKED_ATOMIC_FETCH_AND_ADD)
		return (struct av_atomic){.kind = AV_FETCH_ADD,
					  .size = sizeof(u64),
					  .value = wr->wr.atomic.compare_add,
					  .value_mask = wr->wr.atomic.compare_add_mask};
	return (struct av_atomic){.kind = AV_COMPARE_SWAP,
				  .size = sizeof(u64),
				  .value = wr->wr.atomic.swap,
				  .value_mask = wr->wr.atomic.swap_mask,
				  .compare = wr->wr.atomic.compare_add,
				  .compare_mask = wr->wr.atomic.compare_add_mask};
}

static int translate_operation(const char *call, const struct ib_send_wr *from,
			       struct av_extended_wr *to)
{
	switch (from->opcode) {
	case IB_WR_LOCAL_INV:
		to->wr.opcode = IBV_WR_LOCAL_INV;
		return 0;
	case IB_WR_SEND:
	case IB_WR_SEND_WITH_IMM:
	case IB_WR_SEND_WITH_INV:
		return 0;
	case IB_WR_RDMA_WRITE:
	case IB_WR_RDMA_WRITE_WITH_IMM:
	case IB_WR_RDMA_READ:
		to->wr.wr.rdma.remote_addr = from->wr.rdma.remote_addr;
		to->wr.wr.rdma.rkey = from->wr.rdma.rkey;
		return 0;
	case IB_WR_MASKED_ATOMIC_CMP_AND_SWP:
	case IB_WR_MASKED_ATOMIC_FETCH_AND_ADD:
		to->wr.opcode = AV_WR_MASKED_ATOMIC;
		to->atomic = masked_atomic(from);
		__attribute__((fallthrough));
	case IB_WR_ATOMIC_CMP_AND_SWP:
	case IB_WR_ATOMIC_FETCH_AND_ADD:
		to->wr.wr.atomic.remote_addr = from->wr.atomic.remote_addr;
		to->wr.wr.atomic.compare_add = from->wr.atomic.compare_add;
		to->wr.wr.atomic.swap = from->wr.atomic.swap;
		to->wr.wr.atomic.rkey = from->wr.atomic.rkey;
		return 0;
	default:
		return av_fail_call(call, "opcode", KERNEL_UNSUPPORTED, from->opcode);
	}
}

static int post_one_send(const char *call, struct kernel_qp *qp, const struct ib_send_wr *from)
{
	struct ibv_sge sges[AV_MAX_SGE];
	struct ibv_send_wr *bad;
	struct av_extended_wr to = {.wr = {.wr_id = from->wr_id,
					   .sg_list = sges,
					   .num_sge = from->num_sge,
					   .opcode = (enum ibv_wr_opcode)from->opcode,
					   .send_flags = (unsigned)from->send_flags,
					   .imm_data = from->ex.imm_data}};
	int error = copy_sges(call, qp->ib.pd, from->sg_list, from->num_sge, qp->cap.max_send_sge,
			      sges);

	if (error || (error = translate_operation(call, from, &to)))
		return error;
	if (qp->ib.qp_type == IB_QPT_UD) {
		if (check_pointers(call, "wr.ud.ah", (const void *[]){from->wr.ud.ah}, 1))
			return EINVAL;
		to.wr.wr.ud.ah = &behind(ah, from->wr.ud.ah)->ah->ibv;
		to.wr.wr.ud.remote_qpn = from->wr.ud.remote_qpn;
		to.wr.wr.ud.remote_qkey = from->wr.ud.remote_qkey;
	}
	return av_qp_post(qp->qp, &to.wr, &bad, av_call_site, false);
}

int ib_post_send(struct ib_qp *qp, struct ib_send_wr *wr, struct ib_send_wr **bad_wr)
{
	int error = -enter(qp);

	while (wr && !error && !(error = post_one_send(__func__, behind(qp, qp), wr)))
		wr = wr->next;
	if (error && bad_wr)
		*bad_wr = wr;
	return -error;
}

/* One of qp and srq is NULL. */
static int post_receives(const char *call, struct ib_qp *qp, struct ib_srq *srq,
			 struct ib_recv_wr *wr, struct ib_recv_wr **bad_wr)
{
	for (; wr; wr = wr->next) {
		struct ibv_sge sges[AV_MAX_SGE];
		struct ibv_recv_wr *bad,
			to = {.wr_id = wr->wr_id, .sg_list = sges, .num_sge = wr->num_sge};
		int error = copy_sges(call, qp ? qp->pd : srq->pd, wr->sg_list, wr->num_sge,
				      AV_MAX_SGE, sges);

		if (!error)
			error = qp ? av_qp_post_receive(behind(qp, qp)->qp, &to, &bad, av_call_site)
				   : av_srq_post_from(behind(srq, srq)->srq, &to, &bad,
						      av_call_site);
		if (error && bad_wr)
			*bad_wr = wr;
		if (error)
			return -error;
	}
	return 0;
}

int ib_post_recv(struct ib_qp *qp, struct ib_recv_wr *wr, struct ib_recv_wr **bad_wr)
{
	return enter(qp) ? -EINVAL : post_receives(__func__, qp, NULL, wr, bad_wr);
}

int ib_post_srq_recv(struct ib_srq *srq, struct ib_recv_wr *wr, struct ib_recv_wr **bad_wr)
{
	return enter(srq) ? -EINVAL : post_receives(__func__, NULL, srq, wr, bad_wr);
}
