/* Queue pairs and multicast. */
#include "api/verbs/batch.h"
#include "api/verbs/internal.h"
#include "os/capability.h"

#define CONTROLLED_QKEY (1U << 31)

enum {
	DATAGRAM_OPS = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM,
	UNRELIABLE_OPS = DATAGRAM_OPS | IBV_QP_EX_WITH_RDMA_WRITE |
			 IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_LOCAL_INV |
			 IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_SEND_WITH_INV,
	RELIABLE_OPS = UNRELIABLE_OPS | IBV_QP_EX_WITH_RDMA_READ |
		       IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |
		       IBV_QP_EX_WITH_ATOMIC_WRITE,
	DOMAINS = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD,
	/* Padding is only allowed by its flag, never required. */
	CREATE_FLAGS = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB | IBV_QP_CREATE_PCI_WRITE_END_PADDING,
	KNOWN_ATTRIBUTES = (2 * IBV_QP_DEST_QPN - 1) | IBV_QP_RATE_LIMIT,
};

static uint64_t send_ops_of(enum ibv_qp_type type)
{
	if (type == IBV_QPT_UD)
		return DATAGRAM_OPS;
	return type == IBV_QPT_UC ? UNRELIABLE_OPS : RELIABLE_OPS;
}

static bool in_thread_domain(struct ibv_pd *pd)
{
	const struct av_parent_domain *domain = pd ? av_pd(pd)->object.provider : NULL;

	return domain && domain->attr.td;
}

static bool check_extensions(const char *call, const struct ibv_qp_init_attr_ex *attr)
{
	uint32_t mask = attr->comp_mask;

	if (!av_only_flags(call, "comp_mask", mask,
			   DOMAINS | IBV_QP_INIT_ATTR_CREATE_FLAGS |
				   IBV_QP_INIT_ATTR_SEND_OPS_FLAGS))
		return false;
	if (mask & IBV_QP_INIT_ATTR_CREATE_FLAGS &&
	    !av_only_flags(call, "create_flags", attr->create_flags, CREATE_FLAGS))
		return false;
	if (mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS &&
	    attr->send_ops_flags & ~send_ops_of(attr->qp_type)) {
		av_fail_call(call, NULL, SEND_OPS,
			     attr->send_ops_flags & ~send_ops_of(attr->qp_type), attr->qp_type);
		return false;
	}
	return true;
}

/* Of the objects that a QP of this type uses. */
static bool check_handles(const char *call, const struct ibv_qp_init_attr_ex *init)
{
	if (init->qp_type == IBV_QPT_XRC_RECV)
		return true;
	return av_knows_pd(call, init->pd) && av_knows_cq(call, init->send_cq) &&
	       (init->qp_type == IBV_QPT_XRC_SEND ||
		(av_knows_cq(call, init->recv_cq) && av_knows_srq(call, init->srq)));
}

/* The caller's structure may end after the last field that its comp_mask names. */
struct ibv_qp *av_verbs_create_qp(const char *call, struct ibv_context *context,
				  struct ibv_qp_init_attr_ex *attr, struct av_dc_attr dc)
{
	const struct av_provider *provider = av_provider(context);
	struct av_qp_attr device_attr = {.dc = dc};
	struct ibv_qp_init_attr_ex *init = &device_attr.init;
	struct av_qp *qp;

	if (!check_extensions(call, attr))
		return NULL;
	memcpy(init, attr, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
	init->comp_mask = attr->comp_mask;
	init->pd = attr->comp_mask & IBV_QP_INIT_ATTR_PD ? attr->pd : NULL;
	init->xrcd = attr->comp_mask & IBV_QP_INIT_ATTR_XRCD ? attr->xrcd : NULL;
	if (attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS)
		init->create_flags = attr->create_flags;
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		init->send_ops_flags = attr->send_ops_flags;
	qp = check_handles(call, init) ? provider->create_qp(av_context(context), &device_attr)
				       : NULL;
	if (!qp)
		return NULL;
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS &&
	    !av_batch_create(qp, in_thread_domain(init->pd))) {
		provider->destroy_qp(qp);
		errno = ENOMEM;
		return NULL;
	}
	attr->cap = init->cap;
	return &qp->ibv;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_qp_init_attr_ex attr = {.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};
	struct ibv_qp *qp;

	if (!av_enter(pd, qp_init_attr))
		return NULL;
	memcpy(&attr, qp_init_attr, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
	qp = av_verbs_create_qp(__func__, pd->context, &attr, (struct av_dc_attr){0});
	qp_init_attr->cap = attr.cap;
	return qp;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	av_note_call_site();
	return av_verbs_create_qp("ibv_create_qp_ex", context, attr, (struct av_dc_attr){0});
}

static struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	if (!av_enter_as("ibv_open_qp", attr))
		return NULL;
	return (struct ibv_qp *)av_qp_open(av_context(context), attr);
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	return qp && av_batch_of(qp) ? &av_qp(qp)->ex : NULL;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	if (!av_enter(qp, attr) ||
	    !av_only_flags(__func__, "attr_mask", (unsigned)attr_mask, KNOWN_ATTRIBUTES) ||
	    !av_knows_qp(__func__, qp))
		return errno;
	if (attr_mask & IBV_QP_QKEY && attr->qkey & CONTROLLED_QKEY &&
	    !av_has_capability(CAP_NET_RAW))
		return av_fail_call(__func__, NULL, PRIVILEGED_QKEY, attr->qkey);
	return av_provider(qp->context)->modify_qp(av_qp(qp), attr, attr_mask);
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
		 struct ibv_qp_init_attr *init_attr)
{
	if (!av_enter(qp, attr, init_attr) || !av_knows_qp(__func__, qp) ||
	    av_qp_query(av_qp(qp), attr, init_attr))
		return errno;
	const struct av_provider *provider = av_provider(qp->context);

	return provider->queried_qp ? provider->queried_qp(av_qp(qp), attr, attr_mask) : 0;
}

/* Only the final word of a message is ordered, and this asks about all of it. */
int ibv_query_qp_data_in_order(AV_UNUSED struct ibv_qp *qp, AV_UNUSED enum ibv_wr_opcode op,
			       AV_UNUSED uint32_t flags)
{
	return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	struct av_batch *batch;
	int error;

	if (!av_enter(qp))
		return EINVAL;
	if (!av_knows_qp(__func__, qp))
		return ENOENT;
	batch = av_batch_of(qp);
	error = av_provider(qp->context)->destroy_qp(av_qp(qp));
	if (!error)
		av_batch_destroy(batch);
	return error;
}

int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return av_enter(qp, gid) && av_knows_qp(__func__, qp) ? av_qp_attach(av_qp(qp), gid, lid)
							      : errno;
}

int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return av_enter(qp, gid) && av_knows_qp(__func__, qp) ? av_qp_detach(av_qp(qp), gid, lid)
							      : errno;
}

/* librdmacm tries these for every connection, so their refusal is silent. */
int ibv_query_ece(AV_UNUSED struct ibv_qp *qp, AV_UNUSED struct ibv_ece *ece)
{
	return errno = EOPNOTSUPP;
}

int ibv_set_ece(AV_UNUSED struct ibv_qp *qp, AV_UNUSED struct ibv_ece *ece)
{
	return errno = EOPNOTSUPP;
}

void av_add_qp_ops(struct verbs_context *verbs)
{
	verbs->context.ops.post_send = av_post_send;
	verbs->context.ops.post_recv = av_post_recv;
	verbs->create_qp_ex = create_qp_ex;
	verbs->open_qp = open_qp;
}
