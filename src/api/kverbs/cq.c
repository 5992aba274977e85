/* Completion queues. */
#include <stdlib.h>

#include "api/kverbs/objects.h"

#define BATCH 16

struct ib_cq *ib_create_cq(struct ib_device *device, ib_comp_handler comp_handler,
			   void (*event_handler)(struct ib_event *event, void *cq_context),
			   void *cq_context, int cqe, int comp_vector)
{
	if (enter(device))
		return ERR_PTR(-EINVAL);

	struct kernel_cq *cq = calloc(1, sizeof(*cq));
	struct av_cq_attr attr = {.entries = cqe, .comp_vector = comp_vector, .provider = cq};

	if (!cq || ((comp_handler || event_handler) && !(attr.channel = start_handlers(device))))
		return abandon(cq);
	cq->ib = (struct ib_cq){device, comp_handler, event_handler, cq_context, 0};
	cq->cq = av_cq_create(context_of(device), &attr);
	if (!cq->cq)
		return abandon(cq);
	cq->ib.cqe = cq->cq->ibv.cqe;
	return &cq->ib;
}

int ib_destroy_cq(struct ib_cq *cq)
{
	return enter(cq) ? -EINVAL : dispose(cq, av_cq_destroy(behind(cq, cq)->cq));
}

int ib_req_notify_cq(struct ib_cq *cq, int flags)
{
	if (enter(cq))
		return -EINVAL;

	struct av_cq *own = behind(cq, cq)->cq;
	int error = av_cq_arm(own, (flags & IB_CQ_SOLICITED_MASK) == IB_CQ_SOLICITED);

	if (error || !(flags & IB_CQ_REPORT_MISSED_EVENTS))
		return -error;
	av_cq_progress(own);
	return av_load(&own->count) > 0;
}

static enum ib_wc_opcode opcode_of(const struct av_cqe *entry)
{
	if (entry->wc.opcode == IBV_WC_LOCAL_INV)
		return IB_WC_LOCAL_INV;
	if (!(entry->wc.opcode & IBV_WC_RECV) && entry->wr_opcode == AV_WR_MASKED_ATOMIC)
		return entry->wc.opcode == IBV_WC_FETCH_ADD ? IB_WC_MASKED_FETCH_ADD
							    : IB_WC_MASKED_COMP_SWAP;
	return (enum ib_wc_opcode)entry->wc.opcode;
}

static struct ib_wc to_kernel(const struct av_cqe *entry)
{
	const struct ibv_wc *from = &entry->wc;
	struct av_qp *qp = av_qp_get(from->qp_num);
	struct ib_wc wc = {
		.wr_id = from->wr_id,
		.status = (enum ib_wc_status)from->status,
		.opcode = opcode_of(entry),
		.vendor_err = from->vendor_err,
		.byte_len = from->byte_len,
		.ex.imm_data = from->imm_data,
		.src_qp = from->src_qp,
		.wc_flags = (int)(from->wc_flags & (IBV_WC_GRH | IBV_WC_WITH_IMM)) |
			    (from->wc_flags & IBV_WC_WITH_INV ? IB_WC_WITH_INVALIDATE : 0),
		.pkey_index = from->pkey_index,
		.slid = from->slid,
		.sl = from->sl,
		.dlid_path_bits = from->dlid_path_bits,
	};

	if (qp) {
		wc.qp = qp->object.provider;
		wc.port_num = qp->attr.port_num;
		av_qp_put(qp);
	}
	return wc;
}

int ib_poll_cq(struct ib_cq *cq, int num_entries, struct ib_wc *wc)
{
	struct av_cqe entries[BATCH];
	int total = 0, taken = BATCH;

	if (enter(cq, wc))
		return -EINVAL;
	while (total < num_entries && taken == BATCH) {
		taken = av_cq_poll_entries(behind(cq, cq)->cq, AV_MIN(num_entries - total, BATCH),
					   entries);
		for (int i = 0; i < taken; i++)
			wc[total++] = to_kernel(&entries[i]);
	}
	return total || taken >= 0 ? total : taken;
}
