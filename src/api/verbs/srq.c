/* Shared receive queues. */
#include "api/verbs/internal.h"

static struct ibv_srq *create(struct ibv_context *context, struct av_srq_attr *attr,
			      struct ibv_srq_attr *granted)
{
	if (!av_knows_pd("ibv_create_srq", attr->init.pd) ||
	    !av_knows_cq("ibv_create_srq", attr->init.cq))
		return NULL;
	struct av_srq *srq = av_provider(context)->create_srq(av_context(context), attr);

	if (srq)
		*granted = attr->init.attr;
	return (struct ibv_srq *)srq;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
	struct av_srq_attr attr = {0};

	if (!av_enter(pd, srq_init_attr))
		return NULL;
	attr.init = (struct ibv_srq_init_attr_ex){
		.srq_context = srq_init_attr->srq_context,
		.attr = srq_init_attr->attr,
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
		.srq_type = IBV_SRQT_BASIC,
		.pd = pd,
	};
	return create(pd->context, &attr, &srq_init_attr->attr);
}

static struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *init)
{
	const char *call = "ibv_create_srq_ex";
	uint32_t mask = init->comp_mask;
	struct av_srq_attr attr = {
		.init.srq_context = init->srq_context,
		.init.attr = init->attr,
		.init.comp_mask = mask | IBV_SRQ_INIT_ATTR_TYPE,
		.init.srq_type = mask & IBV_SRQ_INIT_ATTR_TYPE ? init->srq_type : IBV_SRQT_BASIC,
		.init.pd = mask & IBV_SRQ_INIT_ATTR_PD ? init->pd : NULL,
		.init.xrcd = mask & IBV_SRQ_INIT_ATTR_XRCD ? init->xrcd : NULL,
		.init.cq = mask & IBV_SRQ_INIT_ATTR_CQ ? init->cq : NULL,
	};
	struct ibv_pd *pd = attr.init.pd;

	av_note_call_site();
	if (!av_only_flags(call, "comp_mask", mask, IBV_SRQ_INIT_ATTR_TM - 1))
		return NULL;
	if (attr.init.srq_type > IBV_SRQT_XRC)
		return av_fail_null(call, "srq_type", UNSUPPORTED, attr.init.srq_type);
	return av_enter_as(call, pd) ? create(context, &attr, &init->attr) : NULL;
}

int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask)
{
	if (!av_enter(srq, srq_attr))
		return EINVAL;
	if (!av_knows_srq(__func__, srq))
		return ENOENT;
	return av_srq_modify(av_srq(srq), srq_attr, srq_attr_mask);
}

int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr)
{
	if (!av_enter(srq, srq_attr) || !av_knows_srq(__func__, srq))
		return errno;
	return av_srq_query(av_srq(srq), srq_attr);
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
	if (!av_enter(srq) || !av_knows_srq(__func__, srq))
		return errno;
	return av_provider(srq->context)->destroy_srq(av_srq(srq));
}

static int get_srq_num(struct ibv_srq *srq, uint32_t *srq_num)
{
	if (!av_enter_as("ibv_get_srq_num", srq_num))
		return EINVAL;
	*srq_num = srq->handle;
	return 0;
}

void av_add_srq_ops(struct verbs_context *verbs)
{
	verbs->context.ops.post_srq_recv = av_srq_post;
	verbs->create_srq_ex = create_srq_ex;
	verbs->get_srq_num = get_srq_num;
}
