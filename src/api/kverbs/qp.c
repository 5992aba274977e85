/* Queue pairs and shared receive queues, apart from posting. */
#include <stdlib.h>

#include "api/kverbs/objects.h"

#define SAME_PLACE(member) \
	(offsetof(struct ib_qp_attr, member) == offsetof(struct ibv_qp_attr, member))
_Static_assert(SAME_PLACE(cap) && SAME_PLACE(ah_attr) && SAME_PLACE(pkey_index) &&
		       SAME_PLACE(alt_timeout),
	       "attributes are copied whole");
#define ATTR_BYTES (offsetof(struct ib_qp_attr, alt_timeout) + 1)

static int check_init_attr(const char *call, const struct ib_qp_init_attr *attr)
{
	if (attr->qp_type < IB_QPT_RC || attr->qp_type > IB_QPT_UD)
		return -av_fail_call(call, "qp_type", KERNEL_UNSUPPORTED, attr->qp_type);
	if (attr->create_flags)
		return -av_fail_call(call, "create_flags", KERNEL_UNSUPPORTED,
				     (unsigned)attr->create_flags);
	return attr->srq ? check_pointers(call, "srq", (const void *[]){attr->srq}, 1) : 0;
}

struct ib_qp *ib_create_qp(struct ib_pd *pd, struct ib_qp_init_attr *init_attr)
{
	if (enter(pd, init_attr) || enter(init_attr->send_cq, init_attr->recv_cq) ||
	    check_init_attr(__func__, init_attr))
		return ERR_PTR(-EINVAL);

	struct kernel_qp *qp = calloc(1, sizeof(*qp));
	struct av_qp_attr attr = {
		.init = {.send_cq = &behind(cq, init_attr->send_cq)->cq->ibv,
			 .recv_cq = &behind(cq, init_attr->recv_cq)->cq->ibv,
			 .srq = init_attr->srq ? &behind(srq, init_attr->srq)->srq->ibv : NULL,
			 .qp_type = (enum ibv_qp_type)init_attr->qp_type,
			 .sq_sig_all = init_attr->sq_sig_type == IB_SIGNAL_ALL_WR,
			 .comp_mask = IBV_QP_INIT_ATTR_PD,
			 .pd = &behind(pd, pd)->pd->ibv},
		.provider = qp,
	};

	if (!qp || (init_attr->event_handler && !start_handlers(pd->device)))
		return abandon(qp);
	qp->ib = (struct ib_qp){.device = pd->device,
				.pd = pd,
				.send_cq = init_attr->send_cq,
				.recv_cq = init_attr->recv_cq,
				.srq = init_attr->srq,
				.event_handler = init_attr->event_handler,
				.qp_context = init_attr->qp_context,
				.qp_type = init_attr->qp_type};
	memcpy(&attr.init.cap, &init_attr->cap, sizeof(attr.init.cap));
	qp->qp = av_qp_create(context_of(pd->device), &attr);
	if (!qp->qp)
		return abandon(qp);
	qp->ib.qp_num = qp->qp->ibv.qp_num;
	qp->cap = attr.init.cap;
	memcpy(&init_attr->cap, &qp->cap, sizeof(qp->cap));
	return &qp->ib;
}

int ib_modify_qp(struct ib_qp *qp, struct ib_qp_attr *attr, int attr_mask)
{
	struct ibv_qp_attr own = {0};

	if (enter(qp, attr))
		return -EINVAL;
	memcpy(&own, attr, ATTR_BYTES);
	own.ah_attr = address_from_kernel(&attr->ah_attr);
	own.alt_ah_attr = address_from_kernel(&attr->alt_ah_attr);
	return -av_qp_modify(behind(qp, qp)->qp, &own, attr_mask);
}

int ib_query_qp(struct ib_qp *qp, struct ib_qp_attr *attr, int attr_mask AV_UNUSED,
		struct ib_qp_init_attr *init_attr)
{
	struct ibv_qp_init_attr own_init;
	struct ibv_qp_attr own;
	int error = enter(qp, attr, init_attr);

	if (error || (error = -av_qp_query(behind(qp, qp)->qp, &own, &own_init)))
		return error;
	memcpy(attr, &own, ATTR_BYTES);
	*init_attr = (struct ib_qp_init_attr){
		.event_handler = qp->event_handler,
		.qp_context = qp->qp_context,
		.send_cq = qp->send_cq,
		.recv_cq = qp->recv_cq,
		.srq = qp->srq,
		.cap = attr->cap,
		.sq_sig_type = own_init.sq_sig_all ? IB_SIGNAL_ALL_WR : IB_SIGNAL_REQ_WR,
		.qp_type = qp->qp_type,
	};
	return 0;
}

int ib_destroy_qp(struct ib_qp *qp)
{
	return enter(qp) ? -EINVAL : dispose(qp, av_qp_destroy(behind(qp, qp)->qp));
}

struct ib_srq *ib_create_srq(struct ib_pd *pd, struct ib_srq_init_attr *init_attr)
{
	if (enter(pd, init_attr))
		return ERR_PTR(-EINVAL);

	struct kernel_srq *srq = calloc(1, sizeof(*srq));
	struct av_srq_attr attr = {
		.init = {.attr = {init_attr->attr.max_wr, init_attr->attr.max_sge, 0},
			 .comp_mask = IBV_SRQ_INIT_ATTR_PD,
			 .pd = &behind(pd, pd)->pd->ibv},
		.provider = srq,
	};

	if (!srq || (init_attr->event_handler && !start_handlers(pd->device)))
		return abandon(srq);
	srq->ib = (struct ib_srq){pd->device, pd, init_attr->event_handler, init_attr->srq_context};
	srq->srq = av_srq_create(context_of(pd->device), &attr);
	if (!srq->srq)
		return abandon(srq);
	init_attr->attr.max_wr = attr.init.attr.max_wr;
	init_attr->attr.max_sge = attr.init.attr.max_sge;
	return &srq->ib;
}

int ib_modify_srq(struct ib_srq *srq, struct ib_srq_attr *attr, int attr_mask)
{
	if (enter(srq, attr))
		return -EINVAL;
	return -av_srq_modify(behind(srq, srq)->srq,
			      &(struct ibv_srq_attr){attr->max_wr, attr->max_sge, attr->srq_limit},
			      attr_mask);
}

int ib_destroy_srq(struct ib_srq *srq)
{
	return enter(srq) ? -EINVAL : dispose(srq, av_srq_destroy(behind(srq, srq)->srq));
}
