/*
 * Calls on destroyed objects. The last few thousand are not freed, so no new object has the address
 * of one. The calls that verbs.h makes inline go through pointers in the object, which are turned
 * to functions here.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "diag/site.h"
#include "diag/watch/check/state.h"

#define KEPT 4096

/* An array, where a leak checker finds the blocks. */
static struct destroyed {
	struct av_interval range;
	void *block;
	enum av_object_kind kind;
	const void *site;
} kept[KEPT];

static size_t kept_count;
static struct av_interval *ranges;

int av_check_alive(const char *call, const void *pointer)
{
	AV_TEXT(what, 128);
	AV_TEXT(evidence, 320);
	struct destroyed found = {0};

	av_check_lock();
	struct av_interval *range =
		av_interval_find(ranges, (uintptr_t)pointer, (uintptr_t)pointer + 1, NULL, NULL);

	if (range)
		found = *av_container(range, struct destroyed, range);
	av_check_unlock();
	if (likely(!range))
		return 0;

	struct av_report report = {
		.severity = AV_ERROR,
		.cause = &(struct av_cause){AV_CAUSE_DESTROYED_OBJECT, {(uintptr_t)found.block}},
		.what = what.data,
		.subject = av_check_kind_names[found.kind],
		.site = av_site_keep(av_call_site),
		.finding = true};

	if (!av_report_folded(&report)) {
		av_text_add(&what, "%s was given a destroyed %s", call, report.subject);
		av_text_add(&evidence, "It was destroyed in ");
		report.evidence = av_text_add_site(&evidence, found.site) ? evidence.data : NULL;
		av_text_add(&evidence, ".");
		av_report(&report);
	}
	return errno = EINVAL;
}

/* The object may have been freed since its pointers were read. */
#define REFUSE(call, object) (av_note_call_site(), av_check_alive(call, object), EINVAL)

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	if (bad_wr)
		*bad_wr = wr;
	return REFUSE("ibv_post_send", qp);
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	if (bad_wr)
		*bad_wr = wr;
	return REFUSE("ibv_post_recv", qp);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	if (bad_wr)
		*bad_wr = wr;
	return REFUSE("ibv_post_srq_recv", srq);
}

static int poll_cq(struct ibv_cq *cq, int count AV_UNUSED, struct ibv_wc *wc AV_UNUSED)
{
	return -REFUSE("ibv_poll_cq", cq);
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only AV_UNUSED)
{
	return REFUSE("ibv_req_notify_cq", cq);
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr AV_UNUSED)
{
	return REFUSE("ibv_start_poll", cq);
}

static int dealloc_mw(struct ibv_mw *mw)
{
	return REFUSE("ibv_dealloc_mw", mw);
}

static int wr_complete(struct ibv_qp_ex *qp)
{
	return REFUSE("ibv_wr_complete", qp);
}

static void do_nothing(void)
{
}

/* All that follows wr_flags in an ibv_qp_ex is a function, and only wr_complete has a result. */
static void disable_builders(struct av_qp *qp)
{
	void (*builder)(void) = do_nothing;

	for (size_t offset = offsetof(struct ibv_qp_ex, wr_atomic_cmp_swp);
	     offset < sizeof(struct ibv_qp_ex); offset += sizeof(builder))
		memcpy(qp->room + offset, &builder, sizeof(builder));
	qp->ex.wr_complete = wr_complete;
}

static size_t disable(struct av_object *object, void *block)
{
	static struct ibv_context refusing = {.ops = {.post_send = post_send,
						      .post_recv = post_recv,
						      .post_srq_recv = post_srq_recv,
						      .poll_cq = poll_cq,
						      .req_notify_cq = req_notify_cq,
						      .dealloc_mw = dealloc_mw}};

	if (object->kind == AV_QP) {
		av_qp(block)->ibv.context = &refusing;
		disable_builders(block);
	} else if (object->kind == AV_CQ) {
		av_cq(block)->ibv.context = &refusing;
		av_cq(block)->ex.start_poll = start_poll;
	} else if (object->kind == AV_SRQ) {
		av_srq(block)->ibv.context = &refusing;
	} else if (object->kind == AV_MW) {
		av_mw(block)->ibv.context = &refusing;
	}
	object->generation = AV_DESTROYED;
	return (size_t)((char *)(object + 1) - (char *)block);
}

void av_check_keep_destroyed(struct av_object *object, void *block)
{
	size_t size = disable(object, block);
	const void *site = av_site_keep(av_call_site);

	av_check_lock();
	struct destroyed *slot = &kept[kept_count++ % KEPT];
	void *oldest = kept_count > KEPT ? slot->block : NULL;

	if (oldest)
		av_interval_remove(&ranges, &slot->range);
	*slot = (struct destroyed){{.start = (uintptr_t)block, .end = (uintptr_t)block + size},
				   block,
				   object->kind,
				   site};
	av_interval_insert(&ranges, &slot->range);
	av_check_unlock();
	free(oldest);
}
