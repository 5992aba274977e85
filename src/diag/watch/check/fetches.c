/*
 * READs and atomics whose completions have not been polled. An adapter carries on with later
 * requests meanwhile, unless they are fenced. So their remote bytes may not have been read yet, and
 * their results may land at any time.
 */
#include "device/request.h"
#include "diag/watch/check/state.h"

/* An atomic's result, or a READ that only flushes, often goes to a word that nobody reads. */
#define WORD 8

struct result {
	struct av_interval range;
	struct av_fetch *fetch;
	uint64_t source; /* the remote address of its first byte */
	struct av_buffer_snapshot *snapshot;
	bool tracked;
	bool shared; /* the device may write there for other work too */
};

struct av_fetch {
	struct av_list node;
	struct av_checked_qp *checked;
	const struct av_checked_request *request;
	uint32_t count, length;
	struct av_interval source;
	uint32_t rkey;
	bool source_tracked;
	bool only_flushes;
	unsigned result_count;
	struct result results[];
};

/* The request that is being posted. */
struct newcomer {
	struct av_checked_qp *checked;
	const struct av_checked_request *request;
	struct result *result; /* the one that is being added */
	uint32_t rkey;
	struct av_finding *finding;
};

static struct av_interval *results;

static struct result *result_of(struct av_interval *range)
{
	return av_container(range, struct result, range);
}

static void untrack_result(struct result *result)
{
	if (result->tracked)
		av_interval_remove(&results, &result->range);
	result->tracked = false;
	av_snapshots_put(&result->snapshot);
}

static void untrack_source(struct av_fetch *fetch)
{
	if (fetch->source_tracked)
		av_interval_remove(&fetch->checked->read_sources, &fetch->source);
	fetch->source_tracked = false;
}

static bool is_fenced(const struct av_fetch *earlier, const struct av_checked_qp *later)
{
	return earlier->checked == later &&
	       later->fence - earlier->count - 1 < later->next - earlier->count;
}

static void conflict(const struct newcomer *newcomer, enum av_cause_code code,
		     const struct av_interval *theirs, uint64_t start, uint64_t end,
		     const struct av_fetch *earlier, bool is_bug)
{
	struct av_finding *finding = newcomer->finding;

	if (finding->is_bug || (finding->cause.code && !is_bug))
		return;
	start = AV_MAX(start, theirs->start);
	finding->cause = (struct av_cause){code,
					   {start, AV_MIN(end, theirs->end) - start,
					    earlier->request->opcode, earlier->request->wr_id,
					    earlier->checked->qp->ibv.qp_num}};
	finding->is_bug = is_bug;
	finding->other_site = earlier->request->site;
}

static bool is_unfenced_read(struct av_interval *range, void *argument)
{
	const struct av_fetch *fetch = av_container(range, struct av_fetch, source);
	const struct newcomer *newcomer = argument;

	return fetch->rkey == newcomer->rkey && !is_fenced(fetch, newcomer->checked);
}

static void check_remote_write(struct newcomer *newcomer, uint32_t length)
{
	uint64_t start = newcomer->request->remote, end = start + length;
	struct av_interval *found = av_interval_find(newcomer->checked->read_sources, start, end,
						     is_unfenced_read, newcomer);

	if (found)
		conflict(newcomer, AV_CAUSE_READ_OVERTAKEN, found, start, end,
			 av_container(found, struct av_fetch, source), true);
}

static bool is_unfenced_result(struct av_interval *range, void *argument)
{
	return !is_fenced(result_of(range)->fetch, ((struct newcomer *)argument)->checked);
}

bool av_fetches_check_source(struct av_checked_qp *checked, uint64_t start, uint64_t end,
			     struct av_finding *finding)
{
	struct newcomer newcomer = {checked, .finding = finding};

	if (likely(!av_interval_find(results, start, end, NULL, NULL)))
		return true;

	struct av_interval *found =
		av_interval_find(results, start, end, is_unfenced_result, &newcomer);

	if (found)
		conflict(&newcomer, AV_CAUSE_RESULT_FORWARDED, found, start, end,
			 result_of(found)->fetch, true);
	return false;
}

/* Reading the same bytes into the same place again loses nothing. */
static bool repeats(const struct result *earlier, const struct result *later)
{
	return earlier->source - earlier->range.start == later->source - later->range.start &&
	       earlier->fetch->request->opcode == IBV_WR_RDMA_READ &&
	       later->fetch->request->opcode == IBV_WR_RDMA_READ;
}

static bool is_twin(const struct av_interval *a, const struct av_interval *b)
{
	return a->start == b->start && a->end == b->end;
}

/* Visits each earlier result under the new one, and stops at one that the new one can stand for. */
static bool meet_result(struct av_interval *range, void *argument)
{
	const struct newcomer *newcomer = argument;
	struct result *earlier = result_of(range), *later = newcomer->result;
	bool same_qp = earlier->fetch->checked == newcomer->checked;

	earlier->shared = true;
	av_snapshots_put(&earlier->snapshot);
	/* The results of one QP land in order, so only the earlier one is lost. */
	later->shared |= !same_qp;
	if (!is_fenced(earlier->fetch, newcomer->checked) && !repeats(earlier, later) &&
	    !earlier->fetch->only_flushes && earlier->fetch != later->fetch)
		conflict(newcomer, AV_CAUSE_RESULTS_OVERLAP, range, later->range.start,
			 later->range.end, earlier->fetch,
			 earlier->fetch->length > WORD && later->fetch->length > WORD);
	return same_qp && is_twin(range, &later->range);
}

/*
 * A benchmark has hundreds of twins outstanding. Only the last is kept, so that a search is short.
 */
static void add_result(struct newcomer *newcomer, struct result *result)
{
	struct av_interval *twin;

	newcomer->result = result;
	while ((twin = av_interval_find(results, result->range.start, result->range.end,
					meet_result, newcomer)))
		untrack_result(result_of(twin));
	av_interval_insert(&results, &result->range);
	result->tracked = true;
	av_sends_excuse(newcomer->checked, result->range.start, result->range.end);
}

static bool has_same_source(struct av_interval *range, void *argument)
{
	const struct av_fetch *later = argument;

	return is_twin(range, &later->source) &&
	       av_container(range, struct av_fetch, source)->rkey == later->rkey;
}

static void add_source(struct av_fetch *fetch)
{
	struct av_interval **sources = &fetch->checked->read_sources;
	struct av_interval *twin = av_interval_find(*sources, fetch->source.start,
						    fetch->source.end, has_same_source, fetch);

	if (twin)
		untrack_source(av_container(twin, struct av_fetch, source));
	av_interval_insert(sources, &fetch->source);
	fetch->source_tracked = true;
}

static void add_fetch(struct newcomer *newcomer, const struct av_wqe *wqe, bool follows_write)
{
	const struct av_checked_request *request = newcomer->request;
	struct av_checked_qp *checked = newcomer->checked;
	struct av_fetch *fetch =
		av_check_allocate(sizeof(*fetch) + request->buffer_count * sizeof(struct result));
	bool is_read = request->opcode == IBV_WR_RDMA_READ;
	uint64_t source = request->remote;

	if (!fetch)
		return;
	*fetch = (struct av_fetch){.checked = checked,
				   .request = request,
				   .count = checked->next - 1,
				   .length = wqe->length,
				   .source = {.start = source, .end = source + wqe->length},
				   .rkey = newcomer->rkey,
				   .only_flushes = is_read && follows_write && wqe->length <= WORD};
	av_list_append(&checked->fetches, &fetch->node);
	if (is_read && !fetch->only_flushes && fetch->source.end > source)
		add_source(fetch);
	for (unsigned i = 0; i < request->buffer_count; source += request->buffers[i++].length) {
		const struct av_checked_buffer *buffer = &request->buffers[i];
		struct result *result = &fetch->results[fetch->result_count];

		if (!buffer->address)
			continue;
		*result = (struct result){.range = {.start = buffer->address,
						    .end = buffer->address + buffer->length},
					  .fetch = fetch,
					  .source = source};
		fetch->result_count++;
		add_result(newcomer, result);
	}
}

void av_fetches_posting(struct av_checked_qp *checked, const struct av_checked_request *request,
			const struct av_wqe *wqe, bool follows_write, struct av_finding *finding)
{
	const struct ibv_send_wr *wr = &wqe->wr;
	bool is_atomic = av_opcode_in(wr->opcode, AV_ATOMICS);
	struct newcomer newcomer = {
		checked, request, NULL,
		(is_atomic ? wr->wr.atomic.rkey : wr->wr.rdma.rkey) & ~AV_KEY_REMOTE_BIT, finding};

	if (av_opcode_in(wr->opcode, AV_WRITES | AV_ATOMICS) && wqe->length)
		check_remote_write(&newcomer, wqe->length);
	if (av_opcode_in(wr->opcode, AV_FETCHES))
		add_fetch(&newcomer, wqe, follows_write);
}

/* Fetches land in order, so the search goes on from the last. */
void av_fetches_landed(struct av_checked_qp *checked, uint32_t count)
{
	struct av_fetch *fetch = checked->last_landed;
	struct av_list *node = fetch ? fetch->node.next : checked->fetches.next;

	for (; node != &checked->fetches; node = node->next) {
		fetch = av_container(node, struct av_fetch, node);
		if ((int32_t)(fetch->count - count) >= 0)
			break;
	}
	if (node == &checked->fetches || fetch->count != count)
		return;
	checked->last_landed = fetch;
	for (struct result *result = fetch->results; result < fetch->results + fetch->result_count;
	     result++)
		if (result->tracked && !result->shared)
			result->snapshot = av_snapshots_take(
				result->range.start,
				(uint32_t)(result->range.end - result->range.start));
}

/* With no completion of its own, a program may be watching the buffer, which a ConnectX allows. */
static void verify(const struct result *result, struct av_finding *finding)
{
	const struct av_fetch *fetch = result->fetch;
	struct av_change change;

	if (!result->snapshot || finding->cause.code ||
	    !av_snapshots_find_change(result->snapshot, &change) ||
	    av_sends_may_be_answered(fetch->checked, fetch->request))
		return;
	av_refuse(&finding->cause, RESULT_CHANGED, change.address,
		  result->source - fetch->source.start + change.offset, fetch->length,
		  change.before, change.after);
	av_sends_blame(finding, fetch->checked, fetch->request);
	finding->act = "the buffer was changed";
	finding->is_bug = fetch->request->signalled && change.by_program;
}

void av_fetches_release(struct av_checked_qp *checked, uint32_t count, struct av_finding *finding)
{
	av_list_each(node, &checked->fetches) {
		struct av_fetch *fetch = av_container(node, struct av_fetch, node);

		if ((int32_t)(fetch->count - count) >= 0)
			break;
		for (unsigned i = 0; i < fetch->result_count; i++) {
			if (finding)
				verify(&fetch->results[i], finding);
			untrack_result(&fetch->results[i]);
		}
		untrack_source(fetch);
		if (checked->last_landed == fetch)
			checked->last_landed = NULL;
		av_list_remove(node);
		av_check_release(fetch);
	}
}

static bool share(struct av_interval *range, void *argument AV_UNUSED)
{
	result_of(range)->shared = true;
	av_snapshots_put(&result_of(range)->snapshot);
	return false;
}

void av_fetches_excuse(uint64_t start, uint64_t end)
{
	av_interval_find(results, start, end, share, NULL);
}

void av_fetches_withdraw(const struct av_withdrawal *withdrawal)
{
	struct av_interval *range;

	while ((range = av_interval_find(results, withdrawal->start, withdrawal->end, NULL, NULL)))
		untrack_result(result_of(range));
}

void av_fetches_forget(void)
{
	results = NULL;
}
