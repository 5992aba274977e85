/*
 * Requests whose buffers still belong to the device. That ends when their completion, or a later
 * one, is polled; or when a message from the peer is, since programs rightly take that for an
 * answer.
 */
#include <string.h>

#include "diag/fault_spec.h"
#include "diag/names.h"
#include "diag/site.h"
#include "diag/watch/check/state.h"

/* Beyond this much in all, only the first bytes of each buffer are copied. */
#define SNAPSHOT_BUDGET (256U << 20)
#define SHORT_SNAPSHOT 4096U

/* Requests that send the same bytes from the same place share one. */
struct av_snapshot {
	uint64_t address;
	uint32_t length, users;
	unsigned char bytes[];
};

struct buffer {
	uint64_t address; /* 0 once it is of no interest */
	uint32_t length, key;
	struct av_snapshot *snapshot;
};

struct request {
	uint64_t wr_id;
	const void *site;
	enum ibv_wr_opcode opcode;
	uint16_t buffer_count;
	bool signalled;
	struct buffer buffers[];
};

static struct av_list qps = AV_LIST_INIT(qps);
static size_t snapshot_bytes;

static struct request *request_at(const struct av_checked_qp *checked, uint32_t count)
{
	return (struct request *)(checked->ring +
				  (count & (av_power_of_two(checked->qp->sq.capacity) - 1)) *
					  checked->stride);
}

static void put_snapshot(struct av_snapshot **snapshot)
{
	if (*snapshot && !--(*snapshot)->users) {
		snapshot_bytes -= (*snapshot)->length;
		av_check_release(*snapshot);
	}
	*snapshot = NULL;
}

static bool is_unchanged(const struct av_snapshot *snapshot)
{
	return !memcmp(av_pointer(snapshot->address), snapshot->bytes, snapshot->length);
}

static struct av_snapshot *take_snapshot(struct av_checked_qp *checked, uint64_t address,
					 uint32_t length)
{
	struct av_snapshot *snapshot = checked->last_snapshot;

	if (!av_regions_may_read(address, length))
		return NULL;
	if (!snapshot || snapshot->address != address || snapshot->length != length ||
	    !is_unchanged(snapshot)) {
		put_snapshot(&checked->last_snapshot);
		if (snapshot_bytes + length > SNAPSHOT_BUDGET)
			length = AV_MIN(length, SHORT_SNAPSHOT);
		snapshot = checked->last_snapshot = av_check_allocate(sizeof(*snapshot) + length);
		if (!snapshot)
			return NULL;
		*snapshot = (struct av_snapshot){address, length, 1};
		memcpy(snapshot->bytes, av_pointer(address), length);
		snapshot_bytes += length;
	}
	snapshot->users++;
	return snapshot;
}

static void blame(struct av_finding *finding, const struct av_checked_qp *checked,
		  const struct request *request)
{
	finding->operation = av_name(AV_NAMES_OPCODE, request->opcode);
	finding->wr_id = request->wr_id;
	finding->queue = checked->qp->ibv.qp_num;
}

static AV_COLD bool find_change(const struct av_snapshot *snapshot, uint64_t offset, uint64_t total,
				struct av_finding *finding)
{
	const unsigned char *now = av_pointer(snapshot->address);

	for (uint32_t i = 0; i < snapshot->length; i++) {
		unsigned char byte = now[i];

		if (byte != snapshot->bytes[i])
			return !av_refuse(&finding->cause, BUFFER_CHANGED, snapshot->address + i,
					  offset + i, total, snapshot->bytes[i], byte);
	}
	return false;
}

static uint64_t bytes_before(const struct request *request, unsigned buffer)
{
	uint64_t total = 0;

	while (buffer--)
		total += request->buffers[buffer].length;
	return total;
}

static void verify(const struct av_checked_qp *checked, const struct request *request,
		   unsigned buffer, struct av_finding *finding)
{
	const struct av_snapshot *snapshot = request->buffers[buffer].snapshot;

	if (!av_regions_may_read(snapshot->address, snapshot->length) ||
	    likely(is_unchanged(snapshot)) ||
	    !find_change(snapshot, bytes_before(request, buffer),
			 bytes_before(request, request->buffer_count), finding))
		return;
	blame(finding, checked, request);
	finding->act = "the buffer was changed";
	finding->site = request->site;
	finding->is_bug = true;
}

/* Without a finding to fill in, nothing is verified. A shared snapshot is verified only once. */
static void end_snapshots(struct av_checked_qp *checked, uint32_t end, struct av_finding *finding)
{
	const struct av_snapshot *verified = NULL;

	for (uint32_t count = checked->oldest; count != end; count++) {
		struct request *request = request_at(checked, count);

		for (unsigned i = 0; i < request->buffer_count; i++) {
			const struct av_snapshot *snapshot = request->buffers[i].snapshot;

			if (snapshot && snapshot != verified && finding && !finding->cause.code)
				verify(checked, request, i, finding);
			verified = snapshot && snapshot->users > 1 ? snapshot : NULL;
			put_snapshot(&request->buffers[i].snapshot);
		}
	}
}

void av_sends_release(struct av_checked_qp *checked, uint32_t count, struct av_finding *finding)
{
	if (count - checked->oldest > checked->next - checked->oldest)
		return;
	end_snapshots(checked, count, finding);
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
	put_snapshot(&checked->last_snapshot);
}

static void track(struct av_checked_qp *checked, const struct av_wqe *wqe,
		  struct av_finding *finding)
{
	const struct av_qp *qp = checked->qp;
	const struct ibv_send_wr *wr = &wqe->wr;
	unsigned operation = av_operation_of(wr->opcode);
	bool has_buffers = operation != AV_FAULT_BIND && !(wr->send_flags & IBV_SEND_INLINE) &&
			   !wqe->deferred_error.code;

	/* After a reset, or if slots have returned in some way that we did not see. */
	if (checked->next != qp->sq.posted || checked->next - checked->oldest >= qp->sq.capacity) {
		av_sends_drop(checked);
		checked->oldest = checked->next = qp->sq.posted;
	}
	struct request *request = request_at(checked, checked->next++);

	*request = (struct request){wr->wr_id, av_site_keep(wqe->site), wr->opcode, 0,
				    qp->signal_all || wr->send_flags & IBV_SEND_SIGNALED};
	for (int i = 0; has_buffers && i < wr->num_sge; i++) {
		const struct ibv_sge *sge = &wr->sg_list[i];
		struct buffer *buffer = &request->buffers[request->buffer_count++];

		*buffer = (struct buffer){av_regions_locate(sge, finding), sge->length,
					  sge->lkey & ~AV_KEY_REMOTE_BIT, NULL};
		if (buffer->address && operation & (AV_FAULT_SEND | AV_FAULT_WRITE))
			buffer->snapshot = take_snapshot(checked, buffer->address, buffer->length);
	}
	if (request->signalled)
		av_queues_expect(qp->ibv.send_cq, &checked->expected_sends, finding);
	if (finding->cause.code) {
		blame(finding, checked, request);
		finding->site = request->site;
	}
}

void av_check_posting(struct av_qp *qp, const struct av_wqe *wqe)
{
	struct av_finding finding = {0};

	av_check_lock();
	if (av_checked_qp(qp) && qp->state != IBV_QPS_ERR)
		track(av_checked_qp(qp), wqe, &finding);
	av_check_conclude(&finding);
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

static bool overlaps(const struct buffer *buffer, uint64_t start, uint64_t end)
{
	return buffer->address && buffer->address < end && start < buffer->address + buffer->length;
}

void av_sends_excuse(struct av_checked_qp *checked, uint64_t start, uint64_t end)
{
	for (uint32_t count = checked->oldest; count != checked->next; count++) {
		struct request *request = request_at(checked, count);

		for (unsigned i = 0; i < request->buffer_count; i++)
			if (overlaps(&request->buffers[i], start, end))
				put_snapshot(&request->buffers[i].snapshot);
	}
}

/* A finished request with no completion to come gives the program nothing that it could wait for.
 */
static void withdraw_from(struct av_checked_qp *checked, const struct av_withdrawal *withdrawal,
			  struct av_finding *finding)
{
	uint32_t finished = av_load(&av_qp_watch(checked->qp)->finished);
	bool awaitable = false;

	for (uint32_t count = checked->next; count-- != checked->oldest;) {
		struct request *request = request_at(checked, count);

		awaitable |= request->signalled || (int32_t)(count - finished) >= 0;
		for (unsigned i = 0; i < request->buffer_count; i++) {
			struct buffer *buffer = &request->buffers[i];

			if (withdrawal->key ? !buffer->address || buffer->key != withdrawal->key
					    : !overlaps(buffer, withdrawal->start, withdrawal->end))
				continue;
			if (awaitable) {
				av_finding_of_withdrawal(finding, withdrawal, buffer->address,
							 buffer->length);
				blame(finding, checked, request);
				finding->other_site = request->site;
			}
			put_snapshot(&buffer->snapshot);
			buffer->address = 0;
		}
	}
}

void av_sends_withdraw(const struct av_withdrawal *withdrawal, struct av_finding *finding)
{
	av_list_each(node, &qps)
		withdraw_from(av_container(node, struct av_checked_qp, node), withdrawal, finding);
}

void av_sends_add_qp(struct av_qp *qp)
{
	struct av_checked_qp *checked = av_check_allocate(sizeof(*checked));

	if (!checked)
		return;
	*checked = (struct av_checked_qp){.qp = qp};
	checked->stride = sizeof(struct request) +
			  AV_MAX(qp->attr.cap.max_send_sge, 1) * sizeof(struct buffer);
	checked->ring = av_check_allocate(av_power_of_two(qp->sq.capacity) * checked->stride);
	if (!checked->ring) {
		av_check_release(checked);
		return;
	}
	checked->receives.queue = qp->ibv.qp_num;
	av_list_init(&checked->receives.posted);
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
	snapshot_bytes = 0;
}
