/* Posting to a send queue: what is refused at once, what is queued, and what needs no queue. */
#include <string.h>

#include "device/chaos/chaos.h"
#include "device/dc.h"
#include "device/hooks.h"
#include "device/object.h"
#include "device/sq.h"
#include "device/window.h"
#include "diag/site.h"

static const char call[] = "ibv_post_send";

#define MAX_WINDOW_BYTES (UINT64_C(1) << 31)

/* Who made a request, which decides some of the checks. */
enum author {
	PROGRAM,  /* ibv_post_send */
	BUILDERS, /* ibv_wr_*: a chain is posted all or none, and one buffer always fits */
	LIBRARY,  /* another API of ours, which has opcodes of its own */
};

static bool is_inline(const struct ibv_send_wr *wr)
{
	return wr->send_flags & IBV_SEND_INLINE;
}

/* Hardware does not look at the list of a request that carries no data. */
static uint32_t sge_count(const struct ibv_send_wr *wr)
{
	return av_opcode_in(wr->opcode, AV_WINDOW_OPS | AV_PLACEHOLDERS) ? 0
									 : (uint32_t)wr->num_sge;
}

static uint64_t total_length(const struct ibv_send_wr *wr)
{
	uint64_t length = 0;

	for (uint32_t i = 0; i < sge_count(wr); i++)
		length += wr->sg_list[i].length;
	return length;
}

static bool needs_address(const struct av_qp *qp, const struct ibv_send_wr *wr)
{
	return av_qp_takes_addresses(qp) &&
	       av_opcode_in(wr->opcode, qp->opcodes & ~(AV_WINDOW_OPS | AV_PLACEHOLDERS));
}

static struct ibv_ah *address_of(const struct av_qp *qp, const struct ibv_send_wr *wr)
{
	return qp->type == AV_QPT_DCI ? av_wr_dc_address(wr).ah : wr->wr.ud.ah;
}

static int check_queue(struct av_qp *qp)
{
	enum ibv_qp_state state = av_load(&qp->state);

	if (!qp->opcodes)
		return av_fail_call(call, NULL, NO_OWN_QUEUE, qp->type, 0);
	return state < IBV_QPS_RTS ? av_fail_call(call, NULL, SEND_STATE, state) : 0;
}

/* ahead is the number of requests that will be posted before this one. */
static int check_request(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t ahead,
			 enum author author)
{
	const struct av_sq *sq = &qp->sq;
	const struct ibv_qp_cap *cap = &qp->attr.cap;
	uint32_t retired = av_acquire(&sq->retired);

	if (!av_opcode_in(wr->opcode, AV_KNOWN_OPS) ||
	    (author == PROGRAM && wr->opcode >= AV_WR_NOP))
		return av_fail_call(call, NULL, OPCODE_UNKNOWN, wr->opcode);
	if (sq->posted + ahead - retired >= sq->capacity)
		return av_fail_call(call, NULL, SQ_FULL, sq->capacity,
				    sq->completed - sq->signalled,
				    qp->self_retiring ? 0 : sq->signalled - retired);
	if ((uint32_t)wr->num_sge > AV_MAX(cap->max_send_sge, author == BUILDERS ? 1U : 0U))
		return av_fail_call(call, NULL, SEND_SGES, (uint32_t)wr->num_sge,
				    cap->max_send_sge);
	if (sge_count(wr) && !wr->sg_list)
		return av_fail_call(call, "sg_list", BAD_ARGUMENT, 0);
	if (is_inline(wr) && total_length(wr) > cap->max_inline_data)
		return av_fail_call(call, NULL, INLINE_TOO_LONG, total_length(wr),
				    cap->max_inline_data);
	if (needs_address(qp, wr) && !address_of(qp, wr))
		return qp->type == AV_QPT_DCI ? av_fail_call(call, NULL, DC_NO_ADDRESS, wr->wr_id)
					      : av_fail_call(call, "wr.ud.ah", BAD_ARGUMENT, 0);
	if (needs_address(qp, wr) && av_ah(address_of(qp, wr))->object.generation == AV_DESTROYED)
		return av_check_own(call, &av_ah(address_of(qp, wr))->object);
	if (wr->opcode == IBV_WR_BIND_MW &&
	    (!wr->bind_mw.mw || (wr->bind_mw.bind_info.length && !wr->bind_mw.bind_info.mr)))
		return av_fail_call(call, "bind_mw", BAD_ARGUMENT, 0);
	if (wr->opcode == IBV_WR_BIND_MW && wr->bind_mw.bind_info.length > MAX_WINDOW_BYTES)
		return av_fail_call(call, NULL, BIND_TOO_LONG, wr->bind_mw.bind_info.length,
				    MAX_WINDOW_BYTES);
	return 0;
}

static uint32_t gather(const struct ibv_send_wr *wr, char *bytes)
{
	uint32_t length = 0;

	for (uint32_t i = 0; i < sge_count(wr); length += wr->sg_list[i++].length)
		av_copy(bytes + length, av_pointer(wr->sg_list[i].addr), wr->sg_list[i].length);
	return length;
}

static void keep_data(struct av_wqe *wqe, const struct ibv_send_wr *wr, struct ibv_sge *sges)
{
	char *bytes = (char *)(sges + 1);
	uint32_t count = 0;

	if (is_inline(wr) && av_opcode_in(wr->opcode, AV_SENDS | AV_WRITES)) {
		sges[count++] = (struct ibv_sge){(uintptr_t)bytes, gather(wr, bytes), 0};
	} else {
		wqe->wr.send_flags &= ~(unsigned)IBV_SEND_INLINE;
		for (uint32_t i = 0; i < sge_count(wr); i++)
			if (wr->sg_list[i].length)
				sges[count++] = wr->sg_list[i];
	}
	wqe->wr.sg_list = sges;
	wqe->wr.num_sge = (int)count;
}

static void keep_address(struct av_qp *qp, struct av_wqe *wqe, struct av_ah *copy)
{
	const struct av_ah *ah = av_ah(address_of(qp, &wqe->wr));

	memcpy(copy, ah, offsetof(struct av_ah, object));
	if (qp->type == AV_QPT_DCI) {
		struct av_dc_address address = av_wr_dc_address(&wqe->wr);

		address.ah = &copy->ibv;
		av_wr_set_dc_address(&wqe->wr, address);
		return;
	}
	wqe->wr.wr.ud.ah = &copy->ibv;
	if (unlikely(ah->pd_number != qp->pd_number))
		av_watch_incident(&(struct av_incident){
			.kind = AV_REQUEST_DOUBTFUL,
			.qp = qp,
			.wr = &wqe->wr,
			.site = wqe->site,
			.cause = &(struct av_cause){AV_CAUSE_AH_PD, {ah->pd_number, qp->pd_number}},
		});
}

/* What hardware finds only when the request's turn comes. */
static bool check_later(struct av_qp *qp, struct av_wqe *wqe, uint64_t length, bool inlined,
			struct av_cause *deferred_error)
{
	struct ibv_send_wr *wr = &wqe->wr;

	if (wr->opcode == AV_WR_FAIL)
		return av_set_cause(deferred_error, *wqe->extended.cause);
	if (!av_opcode_in(wr->opcode, qp->opcodes))
		return av_refuse(deferred_error, OPCODE_TRANSPORT, wr->opcode, qp->ibv.qp_type);
	if (inlined && length && av_opcode_in(wr->opcode, AV_FETCHES))
		return av_refuse(deferred_error, INLINE_FETCH, wr->opcode);
	if (av_opcode_in(wr->opcode, AV_ATOMICS)) {
		wqe->length = av_wr_atomic(wr).size;
		if (!wr->num_sge)
			return av_refuse(deferred_error, ATOMIC_LENGTH, 0, wqe->length);
		/* A ConnectX writes the result to the first buffer, whatever its length. */
		wr->sg_list[0].length = wqe->length;
		wr->num_sge = 1;
		return true;
	}
	if (wr->opcode == IBV_WR_ATOMIC_WRITE && length != sizeof(uint64_t))
		return av_refuse(deferred_error, ATOMIC_LENGTH, length, sizeof(uint64_t));
	/* On a wire it is an ordinary WRITE, so the responder could not tell. */
	if (wr->opcode == IBV_WR_ATOMIC_WRITE && wr->wr.rdma.remote_addr % sizeof(uint64_t))
		return av_refuse(deferred_error, ATOMIC_ALIGNMENT, wr->wr.rdma.remote_addr, length);
	if (av_qp_is_datagram(qp) && length > av_mtu_bytes(qp->attr.path_mtu))
		return av_refuse(deferred_error, DATAGRAM_TOO_LONG, length,
				 av_mtu_bytes(qp->attr.path_mtu));
	return length <= AV_MAX_MESSAGE ||
	       av_refuse(deferred_error, MESSAGE_TOO_LONG, length, AV_MAX_MESSAGE);
}

static void enqueue(struct av_qp *qp, const struct ibv_send_wr *wr, const void *site)
{
	struct av_wqe *wqe = av_sq_at(&qp->sq, qp->sq.posted);
	struct av_ah *address = (struct av_ah *)(wqe + 1);
	uint64_t length = total_length(wr);

	if (wr->opcode == AV_WR_FAIL || wr->opcode == AV_WR_MASKED_ATOMIC)
		wqe->extended = *(const struct av_extended_wr *)wr;
	else
		wqe->wr = *wr;
	wqe->wr.next = NULL;
	wqe->length = (uint32_t)length;
	wqe->schedule = (struct av_schedule){0};
	wqe->link_data[0] = wqe->link_data[1] = 0;
	wqe->site = av_site_keep(site);
	wqe->deferred_error.code = AV_NO_CAUSE;
	keep_data(wqe, wr, (struct ibv_sge *)(address + av_qp_takes_addresses(qp)));
	if (needs_address(qp, wr))
		keep_address(qp, wqe, address);
	if (wr->opcode == IBV_WR_BIND_MW) {
		const struct ibv_mw_bind_info *info = &wr->bind_mw.bind_info;

		wqe->link_data[AV_BIND_WINDOW_KEY] = av_mw(wr->bind_mw.mw)->key;
		wqe->link_data[AV_BIND_REGION_KEY] = info->length ? av_mr(info->mr)->key : 0;
	}
	check_later(qp, wqe, length, is_inline(wr), &wqe->deferred_error);
	if (unlikely(av_load(&av_watching))) {
		if (is_inline(wr))
			av_watch_inlined(qp, wr, wqe->site);
		av_watch_posting(qp, wqe);
	}
	if (unlikely(qp->chaos))
		av_chaos_plan(qp, wqe);
	qp->sq.posted++;
}

static int check_chain(struct av_qp *qp, struct ibv_send_wr *wr)
{
	int error = 0;

	for (uint32_t ahead = 0; wr && !error; wr = wr->next)
		error = check_request(qp, wr, ahead++, BUILDERS);
	return error;
}

/* On failure *rest is the first request that was not posted. */
static __attribute__((noinline)) int post_queued(struct av_qp *qp, struct ibv_send_wr **rest,
						 const void *site, enum author author)
{
	av_call_site = site;
	int error = check_queue(qp);

	if (!error && unlikely(av_load(&av_watching)))
		error = av_watch_call(call);
	if (error)
		return error;
	for (; *rest && !(error = check_request(qp, *rest, 0, author)); *rest = (*rest)->next)
		enqueue(qp, *rest, site);
	av_sq_resume(qp);
	return error;
}

AV_INLINE bool may_skip_queue(const struct av_qp *qp)
{
	return qp->fast_path && qp->sq.posted == qp->sq.completed &&
	       av_load(&qp->record->state) == IBV_QPS_RTS;
}

/* Middleware often sends a header and a payload as two inline pieces. */
static __attribute__((noinline)) bool
fast_path_gathered(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t *length)
{
	char bytes[AV_MAX_INLINE];
	struct ibv_send_wr whole = *wr;
	struct ibv_sge sge = {.addr = (uintptr_t)bytes};

	if (!is_inline(wr) || !av_opcode_in(wr->opcode, AV_SENDS | AV_WRITES) || !wr->sg_list ||
	    sge_count(wr) > qp->attr.cap.max_send_sge ||
	    total_length(wr) > qp->attr.cap.max_inline_data)
		return false;
	*length = sge.length = gather(wr, bytes);
	whole.sg_list = &sge;
	whole.num_sge = 1;
	return qp->fast_path(qp, &whole, sge.length);
}

/* False if the request has to go through the queue, also in order to be refused there. */
AV_INLINE bool post_directly(struct av_qp *qp, const struct ibv_send_wr *wr)
{
	uint32_t length = 0;

	if (unlikely(qp->sq.posted - av_acquire(&qp->sq.retired) >= qp->sq.capacity ||
		     !av_opcode_in(wr->opcode, qp->opcodes)))
		return false;
	if (likely(wr->num_sge == 1 && wr->sg_list) || !wr->num_sge) {
		length = wr->num_sge ? wr->sg_list->length : 0;
		if (unlikely(wr->send_flags & IBV_SEND_INLINE &&
			     (length > qp->attr.cap.max_inline_data ||
			      av_opcode_in(wr->opcode, AV_FETCHES))) ||
		    !qp->fast_path(qp, wr, length))
			return false;
	} else if (!fast_path_gathered(qp, wr, &length)) {
		return false;
	}
	qp->sq.posted++;
	av_sq_finish(qp, wr, length, NULL, false);
	return true;
}

AV_INLINE int post(struct av_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr,
		   const void *site, enum author author)
{
	int error = 0;

	if (unlikely(av_inherited(&qp->object))) {
		av_call_site = site;
		error = av_check_own(call, &qp->object);
	} else {
		if (author == BUILDERS && wr && wr->next) {
			av_lock(&qp->lock);
			av_call_site = site;
			error = check_chain(qp, wr);
		} else {
			av_speculative_lock(&qp->speculative, &qp->lock);
		}
		if (likely(!error && may_skip_queue(qp)))
			while (wr && post_directly(qp, wr))
				wr = wr->next;
		av_speculative_withdraw();
		if (unlikely(wr && !error)) {
			struct ibv_send_wr *rest = wr;

			error = post_queued(qp, &rest, site, author);
			wr = rest;
		}
		av_unlock(&qp->lock);
	}
	if (unlikely(error) && bad_wr)
		*bad_wr = wr;
	return error;
}

int av_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	return post(av_qp(qp), wr, bad_wr, __builtin_return_address(0), PROGRAM);
}

int av_qp_post(struct av_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr,
	       const void *site, bool all_or_none)
{
	return post(qp, wr, bad_wr, site, all_or_none ? BUILDERS : LIBRARY);
}
