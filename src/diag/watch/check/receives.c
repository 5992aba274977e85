/* Posted receives, whose buffers belong to the device until it has filled or flushed them. */

#include "device/request.h"
#include "diag/site.h"
#include "diag/watch/check/state.h"

struct buffer {
	struct av_interval range;
	struct receive *receive;
	uint32_t key;
	bool withdrawn, freed;
};

struct receive {
	struct av_list node;
	uint64_t wr_id;
	const void *site;
	uint32_t queue;
	unsigned buffer_count;
	struct buffer buffers[];
};

static struct av_interval *buffers;

static struct buffer *buffer_of(struct av_interval *range)
{
	return av_container(range, struct buffer, range);
}

static void discard(struct receive *receive)
{
	for (unsigned i = 0; i < receive->buffer_count; i++)
		if (!receive->buffers[i].withdrawn)
			av_interval_remove(&buffers, &receive->buffers[i].range);
	av_list_remove(&receive->node);
	av_check_release(receive);
}

void av_receives_drop(struct av_receives *receives)
{
	av_list_each(node, &receives->posted)
		discard(av_container(node, struct receive, node));
}

/* Benchmarks post one buffer many times and never read it, so that alone is not taken for a bug. */
static void check_overlap(struct av_receives *receives, const struct av_interval *range,
			  struct av_finding *finding)
{
	struct av_interval *other = av_interval_find(buffers, range->start, range->end, NULL, NULL);

	if (!other || finding->cause.code)
		return;
	bool twins = other->start == range->start && other->end == range->end;

	if (twins && receives->warned_of_twins)
		return;
	receives->warned_of_twins |= twins;
	av_refuse(&finding->cause, RECEIVES_OVERLAP, range->start, range->end - range->start,
		  other->start, other->end - other->start, buffer_of(other)->receive->wr_id);
	finding->is_bug = !twins;
	finding->other_site = buffer_of(other)->receive->site;
}

/* UD receives may share the place for their headers, which few programs read. */
static void track(struct av_receives *receives, const struct ibv_recv_wr *wr, const void *site,
		  struct av_finding *finding)
{
	uint32_t header = receives->for_datagrams ? AV_GRH_BYTES : 0;
	struct receive *receive =
		av_check_allocate(sizeof(*receive) + (size_t)wr->num_sge * sizeof(struct buffer));

	if (!receive)
		return;
	*receive = (struct receive){.wr_id = wr->wr_id, .site = site, .queue = receives->queue};
	for (const struct ibv_sge *sge = wr->sg_list; sge < wr->sg_list + wr->num_sge; sge++) {
		uint64_t address = av_regions_locate(sge, finding);
		uint32_t skipped = AV_MIN(header, sge->length);
		struct buffer *buffer = &receive->buffers[receive->buffer_count];

		header -= skipped;
		if (!address || skipped == sge->length)
			continue;
		*buffer = (struct buffer){
			.range = {.start = address + skipped, .end = address + sge->length},
			.receive = receive,
			.key = sge->lkey & ~AV_KEY_REMOTE_BIT};
		check_overlap(receives, &buffer->range, finding);
		av_interval_insert(&buffers, &buffer->range);
		receive->buffer_count++;
	}
	av_list_append(&receives->posted, &receive->node);
}

void av_check_receive_posted(struct av_object *owner, const struct ibv_recv_wr *wr,
			     const void *site)
{
	struct av_qp *qp = owner->kind == AV_QP ? av_container(owner, struct av_qp, object) : NULL;
	struct av_finding finding = {
		.operation = "a receive", .wr_id = wr->wr_id, .site = av_site_keep(site)};

	av_check_lock();
	struct av_checked_qp *checked = qp ? av_checked_qp(qp) : NULL;
	struct av_receives *receives = qp ? av_receives_of(qp) : owner->watch;

	if (receives) {
		track(receives, wr, finding.site, &finding);
		finding.queue = receives->queue;
	}
	if (checked)
		av_queues_expect(checked, false, &finding);
	av_check_conclude(&finding);
}

static void check_landing(const struct buffer *buffer, struct av_finding *finding)
{
	const struct receive *receive = buffer->receive;

	if (!buffer->freed)
		return;
	*finding = (struct av_finding){.is_bug = true,
				       .act = "the buffer was freed",
				       .operation = "a receive",
				       .wr_id = receive->wr_id,
				       .queue = receive->queue,
				       .site = receive->site};
	av_refuse(&finding->cause, STALE_REGION, buffer->key, buffer->range.start,
		  buffer->range.end - buffer->range.start);
}

static void complete(struct av_checked_qp *checked, struct av_receives *receives,
		     const struct ibv_wc *wc, struct av_finding *finding)
{
	av_list_each(node, &receives->posted) {
		struct receive *receive = av_container(node, struct receive, node);

		if (receive->wr_id != wc->wr_id)
			continue;
		for (unsigned i = 0;
		     !wc->status && wc->opcode == IBV_WC_RECV && i < receive->buffer_count; i++) {
			av_sends_excuse(checked, receive->buffers[i].range.start,
					receive->buffers[i].range.end);
			av_fetches_excuse(receive->buffers[i].range.start,
					  receive->buffers[i].range.end);
			check_landing(&receive->buffers[i], finding);
		}
		discard(receive);
		return;
	}
}

void av_check_received(const struct av_cqe *cqe)
{
	struct av_qp *qp = av_qp_get(cqe->wc.qp_num);
	struct av_finding finding = {0};

	if (!qp)
		return;
	av_check_lock();
	if (av_checked_qp(qp) && !cqe->wc.status) {
		uint32_t packets = av_packets(cqe->wc.byte_len, qp->attr.path_mtu);

		av_checked_qp(qp)->received_packets += packets;
		av_checked_qp(qp)->sent_to_us += cqe->wc.opcode == IBV_WC_RECV ? packets : 0;
	}
	if (av_receives_of(qp))
		complete(av_checked_qp(qp), av_receives_of(qp), &cqe->wc, &finding);
	av_check_conclude(&finding);
	av_qp_put(qp);
}

uint64_t av_receives_end_of(uint64_t address)
{
	const struct av_interval *range =
		av_interval_find(buffers, address, address + 1, NULL, NULL);

	return range ? range->end : 0;
}

static bool has_key(struct av_interval *range, void *argument)
{
	const uint32_t *key = argument;

	return !*key || buffer_of(range)->key == *key;
}

/* Without its key a receive can only fail, and that has an explanation of its own. So it is no bug
 * yet. */
void av_receives_withdraw(const struct av_withdrawal *withdrawal, struct av_finding *finding)
{
	uint32_t key = withdrawal->key;
	struct av_interval *range;

	while ((range = av_interval_find(buffers, withdrawal->start, withdrawal->end, has_key,
					 &key))) {
		const struct receive *receive = buffer_of(range)->receive;

		if (!finding->cause.code) {
			av_finding_of_withdrawal(finding, withdrawal, range->start,
						 range->end - range->start);
			finding->is_bug = !key;
			finding->of_receive = true;
			finding->operation = "a receive";
			finding->wr_id = receive->wr_id;
			finding->queue = receive->queue;
			finding->other_site = receive->site;
		}
		av_interval_remove(&buffers, range);
		buffer_of(range)->withdrawn = true;
		buffer_of(range)->freed = !key;
	}
}

void av_receives_forget(void)
{
	buffers = NULL;
}
