/* Completion queues, plain and extended, and completion channels. */
#include <stdlib.h>

#include "api/verbs/internal.h"
#include "device/wc.h"

/* The entry that an extended CQ's reader is at. The lock is held from start_poll to end_poll. */
struct cursor {
	struct av_lock lock;
	bool single_threaded;
	int (*poll)(struct av_cq *cq, int count, struct av_cqe *entries);
	struct av_cqe entry;
};

/* Our use of av_cq.room, leaving newer headers space for more operations. */
struct extended_cq {
	struct ibv_cq_ex ex;
	void *newer_ops[7];
	struct cursor *cursor;
};

_Static_assert(sizeof(struct extended_cq) <= sizeof(av_cq(NULL)->room), "fits in av_cq");

#define cursor_of(cq) (((struct extended_cq *)(cq))->cursor)

enum {
	TIMESTAMP_FLAGS =
		IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK
};

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	if (!av_enter(context))
		return NULL;
	return (struct ibv_comp_channel *)av_channel_create(av_context(context));
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	return av_enter(channel) ? av_channel_destroy(av_channel(channel)) : EINVAL;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	struct av_cq *woken;

	if (!av_enter(channel, cq, cq_context) || av_channel_get_event(av_channel(channel), &woken))
		return -1;
	*cq = &woken->ibv;
	*cq_context = woken->ibv.cq_context;
	return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned nevents)
{
	if (av_enter(cq))
		av_cq_ack_events(av_cq(cq), nevents);
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	av_note_call_site();
	return av_cq_arm(av_cq(cq), solicited_only);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
			     struct ibv_comp_channel *channel, int comp_vector)
{
	struct av_cq_attr attr = {
		.entries = cqe,
		.comp_vector = comp_vector,
		.channel = av_channel(channel),
		.cq_context = cq_context,
	};

	if (!av_enter(context))
		return NULL;
	return (struct ibv_cq *)av_provider(context)->create_cq(av_context(context), &attr, NULL,
								NULL);
}

int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
	if (!av_enter(cq))
		return EINVAL;
	if (!av_knows_cq(__func__, cq))
		return ENOENT;
	av_cq_linger(av_cq(cq));
	return av_provider(cq->context)->resize_cq(av_cq(cq), cqe);
}

static int modify_cq(struct ibv_cq *cq, struct ibv_modify_cq_attr *attr)
{
	const char *call = "ibv_modify_cq";

	if (!av_enter_as(call, attr) || !av_knows_cq(call, cq))
		return errno;
	if (attr->attr_mask != IBV_CQ_ATTR_MODERATE)
		return av_fail_call(call, "attr_mask", BAD_ARGUMENT, attr->attr_mask);
	return av_cq_moderate(av_cq(cq), attr->moderate.cq_count, attr->moderate.cq_period);
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
	struct cursor *cursor;
	int error;

	if (!av_enter(cq))
		return EINVAL;
	if (!av_knows_cq(__func__, cq))
		return ENOENT;
	cursor = cursor_of(cq);
	error = av_provider(cq->context)->destroy_cq(av_cq(cq));
	if (!error)
		free(cursor);
	return error;
}

void av_free_cursor(struct av_cq *cq)
{
	free(cursor_of(cq));
	cursor_of(cq) = NULL;
}

static int next_poll(struct ibv_cq_ex *cq)
{
	struct cursor *cursor = cursor_of(cq);
	int taken = cursor->poll(av_cq(cq), 1, &cursor->entry);

	if (taken <= 0)
		return taken ? -taken : ENOENT;
	cq->wr_id = cursor->entry.wc.wr_id;
	cq->status = cursor->entry.wc.status;
	return 0;
}

static void end_poll(struct ibv_cq_ex *cq)
{
	av_unlock(&cursor_of(cq)->lock);
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	struct cursor *cursor = cursor_of(cq);
	int error;

	if (unlikely(attr && attr->comp_mask)) {
		av_note_call_site();
		return av_fail_call("ibv_start_poll", "comp_mask", BAD_ARGUMENT, attr->comp_mask);
	}
	if (!cursor->single_threaded)
		av_lock(&cursor->lock);
	error = next_poll(cq);
	if (error)
		end_poll(cq);
	return error;
}

#define DEFINE_READER(type, name, field)           \
	static type name(struct ibv_cq_ex *cq)     \
	{                                          \
		return cursor_of(cq)->entry.field; \
	}

DEFINE_READER(uint32_t, read_vendor_err, wc.vendor_err)
DEFINE_READER(uint32_t, read_byte_len, wc.byte_len)
DEFINE_READER(__be32, read_imm_data, wc.imm_data)
DEFINE_READER(uint32_t, read_qp_num, wc.qp_num)
DEFINE_READER(uint32_t, read_src_qp, wc.src_qp)
DEFINE_READER(uint32_t, read_slid, wc.slid)
DEFINE_READER(uint8_t, read_sl, wc.sl)
DEFINE_READER(uint8_t, read_dlid_path_bits, wc.dlid_path_bits)
DEFINE_READER(uint64_t, read_completion_ts, timestamp)

/* An error CQE has no opcode, and libmlx5 gives 0 for it. */
static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex *cq)
{
	return cq->status ? 0 : cursor_of(cq)->entry.wc.opcode;
}

static unsigned read_wc_flags(struct ibv_cq_ex *cq)
{
	struct ibv_wc wc;

	av_cqe_export(&wc, &cursor_of(cq)->entry);
	return wc.wc_flags;
}

static uint64_t read_completion_wallclock_ns(struct ibv_cq_ex *cq)
{
	return read_completion_ts(cq) + av_verbs_wallclock_offset();
}

static void add_readers(struct ibv_cq_ex *cq)
{
	cq->start_poll = start_poll;
	cq->next_poll = next_poll;
	cq->end_poll = end_poll;
	cq->read_opcode = read_opcode;
	cq->read_vendor_err = read_vendor_err;
	cq->read_byte_len = read_byte_len;
	cq->read_imm_data = read_imm_data;
	cq->read_qp_num = read_qp_num;
	cq->read_src_qp = read_src_qp;
	cq->read_wc_flags = read_wc_flags;
	cq->read_slid = read_slid;
	cq->read_sl = read_sl;
	cq->read_dlid_path_bits = read_dlid_path_bits;
	cq->read_completion_ts = read_completion_ts;
	cq->read_completion_wallclock_ns = read_completion_wallclock_ns;
}

struct ibv_cq_ex *av_verbs_create_cq(const char *call, struct ibv_context *context,
				     const struct ibv_cq_init_attr_ex *attr,
				     const void *vendor_attr)
{
	uint32_t flags = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
	bool has_domain = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD;
	struct av_pd *domain = has_domain ? av_pd(attr->parent_domain) : NULL;
	struct av_cq_attr device_attr = {
		.entries = (int)attr->cqe,
		.comp_vector = (int)attr->comp_vector,
		.channel = av_channel(attr->channel),
		.cq_context = attr->cq_context,
		.timestamps = attr->wc_flags & TIMESTAMP_FLAGS,
		.ignore_overrun = flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN,
	};
	struct cursor *cursor;
	struct av_cq *cq = NULL;

	if (attr->comp_mask & ~(uint32_t)(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD))
		return av_fail_null(call, "comp_mask", BAD_ARGUMENT, attr->comp_mask);
	if (has_domain && (!domain || !domain->parent))
		return av_fail_null(call, "parent_domain", BAD_ARGUMENT, (uintptr_t)domain);
	if (!av_only_flags(call, "wc_flags", attr->wc_flags,
			   (uint64_t)IBV_WC_STANDARD_FLAGS | TIMESTAMP_FLAGS) ||
	    !av_only_flags(call, "flags", flags,
			   IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN))
		return NULL;

	cursor = calloc(1, sizeof(*cursor));
	if (cursor)
		cq = av_provider(context)->create_cq(av_context(context), &device_attr, domain,
						     vendor_attr);
	if (!cq) {
		free(cursor);
		return NULL;
	}
	cursor->single_threaded = flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
	cursor->poll = av_provider(context)->poll;
	cursor_of(cq) = cursor;
	add_readers(&cq->ex);
	return &cq->ex;
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context,
				      struct ibv_cq_init_attr_ex *cq_attr)
{
	const char *call = "ibv_create_cq_ex";

	return av_enter_as(call, cq_attr) ? av_verbs_create_cq(call, context, cq_attr, NULL) : NULL;
}

void av_add_cq_ops(struct verbs_context *verbs)
{
	verbs->context.ops.poll_cq = av_cq_poll;
	verbs->context.ops.req_notify_cq = req_notify_cq;
	verbs->modify_cq = modify_cq;
	verbs->create_cq_ex = create_cq_ex;
}
