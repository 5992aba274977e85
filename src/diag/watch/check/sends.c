/*
 * Requests whose buffers still belong to the device. That ends when their completion, or a later
 * one, is polled; or when a message from the peer is, since programs rightly take that for an
 * answer.
 */
#include "device/request.h"
#include "diag/names.h"
#include "diag/site.h"
#include "diag/watch/check/state.h"

/* So that a post stays cheap, the writes of further QPs' peers are taken for the program's. */
#define MOST_QPS_SUMMED 256

static struct av_list qps = AV_LIST_INIT(qps);

static struct av_checked_request *request_at(const struct av_checked_qp *checked, uint32_t count)
{
	return (struct av_checked_request *)(checked->ring +
					     (count &
					      (av_power_of_two(checked->qp->sq.capacity) - 1)) *
						     checked->stride);
}

static struct av_buffer_snapshot *take_snapshot(struct av_checked_qp *checked, uint64_t address,
						uint32_t length)
{
	struct av_buffer_snapshot *snapshot = checked->last_snapshot;

	if (!snapshot || snapshot->address != address || snapshot->length != length ||
	    !av_snapshots_is_current(snapshot)) {
		av_snapshots_put(&checked->last_snapshot);
		snapshot = checked->last_snapshot = av_snapshots_take(address, length);
	}
	if (snapshot)
		snapshot->users++;
	return snapshot;
}

void av_sends_blame(struct av_finding *finding, const struct av_checked_qp *checked,
		    const struct av_checked_request *request)
{
	finding->operation = av_name(AV_NAMES_OPCODE, request->opcode);
	finding->wr_id = request->wr_id;
	finding->queue = checked->qp->ibv.qp_num;
	if (!finding->site)
		finding->site = request->site;
}

/* The packets that have arrived, less those of completed receives. Only a change means anything. */
static uint32_t peer_accesses(const struct av_checked_qp *checked)
{
	return (av_load(&checked->qp->record->expected_psn) - checked->received_packets) &
	       AV_PSN_MASK;
}

bool av_sends_may_be_answered(const struct av_checked_qp *checked,
			      const struct av_checked_request *request)
{
	const struct av_qp *qp = checked->qp;
	bool to_itself = qp->route.dest_port && qp->attr.dest_qp_num == qp->ibv.qp_num;

	return av_transport_type(qp->type)->connected && !to_itself &&
	       peer_accesses(checked) != request->peer_accesses;
}

uint32_t av_sends_peer_writes(void)
{
	uint32_t sum = 0, count = 0;

	av_list_each(node, &qps) {
		const struct av_checked_qp *checked =
			av_container(node, struct av_checked_qp, node);

		if (count++ == MOST_QPS_SUMMED)
			break;
		if (checked->has_other_process)
			sum += av_load(&checked->qp->record->expected_psn) - checked->sent_to_us;
	}
	return sum & AV_PSN_MASK;
}

static uint64_t bytes_before(const struct av_checked_request *request, unsigned buffer)
{
	uint64_t total = 0;

	while (buffer--)
		total += request->buffers[buffer].length;
	return total;
}

static void verify(struct av_checked_qp *checked, uint32_t count, unsigned buffer,
		   struct av_finding *finding)
{
	const struct av_checked_request *request = request_at(checked, count);
	struct av_change change;

	if (likely(!av_snapshots_find_change(request->buffers[buffer].snapshot, &change)) ||
	    av_sends_may_be_answered(checked, request))
		return;
	av_refuse(&finding->cause, BUFFER_CHANGED, change.address,
		  bytes_before(request, buffer) + change.offset,
		  bytes_before(request, request->buffer_count), change.before, change.after);
	av_sends_blame(finding, checked, request);
	finding->act = "the buffer was changed";
	finding->is_bug = change.by_program;
	if (av_live_copy_defers(&checked->live_copy, request, change.address, finding))
		while (++count != checked->next)
			av_live_copy_sending(&checked->live_copy, request_at(checked, count),
					     finding);
}

/* Without a finding to fill in, nothing is verified. A shared snapshot is verified only once. */
static void end_snapshots(struct av_checked_qp *checked, uint32_t end, struct av_finding *finding)
{
	const struct av_buffer_snapshot *verified = NULL;

	for (uint32_t count = checked->oldest; count != end; count++) {
		struct av_checked_request *request = request_at(checked, count);

		for (unsigned i = 0; i < request->buffer_count; i++) {
			const struct av_buffer_snapshot *snapshot = request->buffers[i].snapshot;

			if (snapshot && snapshot != verified && finding && !finding->cause.code)
				verify(checked, count, i, finding);
			verified = snapshot && snapshot->users > 1 ? snapshot : NULL;
			av_snapshots_put(&request->buffers[i].snapshot);
		}
	}
}

void av_sends_release(struct av_checked_qp *checked, uint32_t count, struct av_finding *finding)
{
	if (count - checked->oldest > checked->next - checked->oldest)
		return;
	end_snapshots(checked, count, finding);
	av_fetches_release(checked, count, finding);
	checked->oldest = count;
}

/* An answer can overtake the acknowledgement of its question. */
void av_sends_answered(struct av_checked_qp *checked, struct av_finding *finding)
{
	av_sends_release(checked, av_load(&av_qp_watch(checked->qp)->finished), finding);
	end_snapshots(checked, checked->next, finding);
}

void av_sends_drop(struct av_checked_qp *checked)
{
	av_sends_release(checked, checked->next, NULL);
	av_snapshots_put(&checked->last_snapshot);
}

static void watch_sources(struct av_checked_qp *checked, struct av_checked_request *request,
			  struct av_finding *finding)
{
	for (unsigned i = 0; i < request->buffer_count; i++) {
		struct av_checked_buffer *buffer = &request->buffers[i];

		if (buffer->address &&
		    av_fetches_check_source(checked, buffer->address,
					    buffer->address + buffer->length, finding) &&
		    !av_live_copy_covers(&checked->live_copy, request))
			buffer->snapshot = take_snapshot(checked, buffer->address, buffer->length);
	}
}

static struct av_checked_request *add_request(struct av_checked_qp *checked,
					      const struct av_wqe *wqe, struct av_finding *finding)
{
	const struct ibv_send_wr *wr = &wqe->wr;
	bool has_buffers = !(wr->send_flags & IBV_SEND_INLINE) && !wqe->deferred_error.code;

	if (wr->send_flags & IBV_SEND_FENCE || av_list_empty(&checked->fetches))
		checked->fence = checked->next;

	struct av_checked_request *request = request_at(checked, checked->next++);

	*request = (struct av_checked_request){
		.wr_id = wr->wr_id,
		.remote = av_opcode_in(wr->opcode, AV_ATOMICS) ? wr->wr.atomic.remote_addr
							       : wr->wr.rdma.remote_addr,
		.site = av_site_keep(wqe->site),
		.opcode = wr->opcode,
		.peer_accesses = peer_accesses(checked),
		.signalled = checked->qp->signal_all || wr->send_flags & IBV_SEND_SIGNALED};
	for (int i = 0; has_buffers && i < wr->num_sge; i++) {
		const struct ibv_sge *sge = &wr->sg_list[i];

		request->buffers[request->buffer_count++] =
			(struct av_checked_buffer){av_regions_locate(sge, finding), sge->length,
						   sge->lkey & ~AV_KEY_REMOTE_BIT, NULL};
	}
	return request;
}

static void track(struct av_checked_qp *checked, const struct av_wqe *wqe,
		  struct av_finding *finding)
{
	const struct av_qp *qp = checked->qp;

	/* After a reset, or if slots have returned in some way that we did not see. */
	if (checked->next != qp->sq.posted || checked->next - checked->oldest >= qp->sq.capacity) {
		av_sends_drop(checked);
		checked->oldest = checked->next = qp->sq.posted;
	}
	bool follows_write =
		checked->oldest != checked->next &&
		av_opcode_in(request_at(checked, checked->next - 1)->opcode, AV_WRITES);
	struct av_checked_request *request = add_request(checked, wqe, finding);
	bool sends = av_opcode_in(request->opcode, AV_SENDS | AV_WRITES);

	if (sends)
		watch_sources(checked, request, finding);
	if (!wqe->deferred_error.code)
		av_fetches_posting(checked, request, wqe, follows_write, finding);
	if (request->signalled)
		av_queues_expect(checked, true, finding);
	if (finding->cause.code)
		av_sends_blame(finding, checked, request);
	if (sends)
		av_live_copy_sending(&checked->live_copy, request, finding);
}

/* The CPU has made the copy, so no fence holds it back: it counts as no QP's. */
void av_check_inlined(struct av_qp *qp, const struct ibv_send_wr *wr, const void *site)
{
	struct av_finding finding = {.operation = av_name(AV_NAMES_OPCODE, wr->opcode),
				     .wr_id = wr->wr_id,
				     .queue = qp->ibv.qp_num,
				     .site = site};

	av_check_lock();
	for (const struct ibv_sge *sge = wr->sg_list; sge < wr->sg_list + wr->num_sge; sge++)
		if (sge->length)
			av_fetches_check_source(NULL, sge->addr, sge->addr + sge->length, &finding);
	av_check_conclude(&finding);
}

void av_check_posting(struct av_qp *qp, const struct av_wqe *wqe)
{
	struct av_finding finding = {0};

	av_check_lock();
	if (av_checked_qp(qp) && qp->state != IBV_QPS_ERR)
		track(av_checked_qp(qp), wqe, &finding);
	av_check_conclude(&finding);
}

void av_check_took_effect(const struct av_request_event *event)
{
	struct av_qp *qp = event->qp;

	/* Such a QP's entries are polled unseen. */
	if (event->cause || qp->self_retiring || !av_opcode_in(event->wqe->wr.opcode, AV_FETCHES))
		return;
	av_check_lock();
	if (av_checked_qp(qp))
		av_fetches_landed(av_checked_qp(qp), event->count);
	av_check_unlock();
}

void av_check_finished(struct av_qp *qp, const struct av_cause *cause)
{
	struct av_finding finding = {0};

	if (av_qp_watch(qp))
		av_store(&av_qp_watch(qp)->finished, qp->sq.completed + 1);
	if (!cause && !qp->self_retiring)
		return;
	av_check_lock();
	if (av_checked_qp(qp))
		av_sends_release(av_checked_qp(qp), qp->sq.completed + 1, cause ? NULL : &finding);
	av_check_conclude(&finding);
}

static bool overlaps(const struct av_checked_buffer *buffer, uint64_t start, uint64_t end)
{
	return buffer->address && buffer->address < end && start < buffer->address + buffer->length;
}

void av_sends_excuse(struct av_checked_qp *checked, uint64_t start, uint64_t end)
{
	if (!checked->last_snapshot)
		return;
	for (uint32_t count = checked->oldest; count != checked->next; count++) {
		struct av_checked_request *request = request_at(checked, count);

		for (unsigned i = 0; i < request->buffer_count; i++)
			if (overlaps(&request->buffers[i], start, end))
				av_snapshots_put(&request->buffers[i].snapshot);
	}
}

/*
 * A finished request with no completion to come gives the program nothing that it could wait for.
 */
static void withdraw_from(struct av_checked_qp *checked, const struct av_withdrawal *withdrawal,
			  struct av_finding *finding)
{
	uint32_t finished = av_load(&av_qp_watch(checked->qp)->finished);
	bool awaitable = false;

	for (uint32_t count = checked->next; count-- != checked->oldest;) {
		struct av_checked_request *request = request_at(checked, count);

		awaitable |= request->signalled || (int32_t)(count - finished) >= 0;
		for (unsigned i = 0; i < request->buffer_count; i++) {
			struct av_checked_buffer *buffer = &request->buffers[i];

			if (withdrawal->key ? !buffer->address || buffer->key != withdrawal->key
					    : !overlaps(buffer, withdrawal->start, withdrawal->end))
				continue;
			if (awaitable) {
				av_finding_of_withdrawal(finding, withdrawal, buffer->address,
							 buffer->length);
				av_sends_blame(finding, checked, request);
				finding->other_site = request->site;
			}
			av_snapshots_put(&buffer->snapshot);
			buffer->address = 0;
		}
	}
}

void av_sends_withdraw(const struct av_withdrawal *withdrawal, struct av_finding *finding)
{
	av_list_each(node, &qps)
		withdraw_from(av_container(node, struct av_checked_qp, node), withdrawal, finding);
}

void av_sends_end_live_copies(struct av_finding *finding)
{
	av_list_each(node, &qps)
		av_live_copy_end(&av_container(node, struct av_checked_qp, node)->live_copy,
				 finding);
}

void av_sends_add_qp(struct av_qp *qp)
{
	struct av_checked_qp *checked = av_check_allocate(sizeof(*checked));

	if (!checked)
		return;
	*checked = (struct av_checked_qp){.qp = qp};
	checked->stride = sizeof(struct av_checked_request) +
			  AV_MAX(qp->attr.cap.max_send_sge, 1) * sizeof(struct av_checked_buffer);
	checked->ring = av_check_allocate(av_power_of_two(qp->sq.capacity) * checked->stride);
	if (!checked->ring) {
		av_check_release(checked);
		return;
	}
	checked->receives.queue = qp->ibv.qp_num;
	av_list_init(&checked->receives.posted);
	av_list_init(&checked->fetches);
	av_list_append(&qps, &checked->node);
	av_qp_watch(qp)->checked = checked;
}

void av_sends_remove_qp(struct av_qp *qp)
{
	struct av_checked_qp *checked = av_checked_qp(qp);

	av_qp_watch(qp)->checked = NULL;
	av_list_remove(&checked->node);
	av_check_release(checked->ring);
	av_check_release(checked);
}

void av_sends_forget(void)
{
	av_list_init(&qps);
}
