/* The transfer and fence calls. Unless a delay is injected, each is complete when it returns. */
#include "diag/chaos/choice.h"
#include "diag/fault.h"
#include "diag/site.h"
#include "os/summary.h"
#include "scif/endpoint.h"
#include "scif/errors.h"
#include "scif/late.h"

#define RMA_FLAGS (SCIF_RMA_USECPU | SCIF_RMA_USECACHE | SCIF_RMA_SYNC | SCIF_RMA_ORDERED)
#define SIGNAL_FLAGS (SCIF_SIGNAL_LOCAL | SCIF_SIGNAL_REMOTE)
#define MARKS_PEER (COUNT_MASK + 1)
#define SIGNAL_ALIGNMENT 4

struct request {
	const char *call;
	bool writes;
	bool is_virtual; /* the local end is `memory`, not `local` */
	void *memory;
	off_t local, remote;
	size_t length;
	int flags;
};

static int explain_failed_copy(const char *call, const struct link *link, int error, off_t offset)
{
	if (error == ECONNRESET)
		return link_report_reset(link, call);
	return error ? refuse(call, SCIF_WINDOW_UNMAPPED, (uint64_t)offset) : 0;
}

static int hold_ends(struct link *link, const struct request *request, struct transfer *transfer)
{
	int error =
		hold_range(request->call, link, link->theirs, request->remote, request->length,
			   request->writes ? SCIF_PROT_WRITE : SCIF_PROT_READ, &transfer->remote);

	if (error)
		return error;
	if (request->is_virtual)
		return check_buffer(request->call, request->memory, request->length,
				    !request->writes);
	return hold_range(request->call, link, link->mine, request->local, request->length,
			  request->writes ? SCIF_PROT_READ : SCIF_PROT_WRITE, &transfer->local);
}

static int copy_now(struct link *link, const struct request *request,
		    const struct transfer *transfer)
{
	return explain_failed_copy(request->call, link,
				   copy_part(link, transfer, 0, request->length), request->remote);
}

/* False if the transfer is to be done now. */
static bool put_off(struct link *link, const struct request *request,
		    const struct transfer *transfer)
{
	uint64_t delay = av_fault_transfer_delay();

	if (delay)
		return transfer_late(link, transfer, delay, av_fault_transfer_delay() / 2);
	if (likely(!av_chaos))
		return false;
	uint64_t hold = av_chaos_hold(AV_LATE_DMA, av_site_keep(av_call_site), request->call);

	return hold && transfer_late(link, transfer, hold / 2, hold / 2);
}

static int start_transfer(scif_epd_t epd, const struct request *request)
{
	struct transfer transfer = {.direction = request->writes ? TO_PEER : FROM_PEER,
				    .ordered = request->flags & SCIF_RMA_ORDERED,
				    .memory = request->memory};
	struct link *link;
	int error = find_live_link(request->call, epd, QUICK, &link);

	if (error)
		return result_of(error);
	if (request->flags && !(request->flags & RMA_FLAGS))
		error = refuse(request->call, SCIF_FLAGS, (unsigned)request->flags, RMA_FLAGS);
	else if (!request->length)
		error = refuse_argument(request->call, "len", SCIF_ZERO, 0);
	else
		error = hold_ends(link, request, &transfer);

	bool may_be_late = !error && !(request->flags & (SCIF_RMA_USECPU | SCIF_RMA_SYNC));

	if (!may_be_late || !put_off(link, request, &transfer)) {
		if (!error)
			error = copy_now(link, request, &transfer);
		release_transfer(&transfer);
	}
	av_sum(error ? AV_SUM_ERRORS : AV_SUM_REQUESTS, 1);
	av_sum(AV_SUM_REQUEST_BYTES, error ? 0 : request->length);
	link_put(link);
	return result_of(error);
}

int scif_readfrom(scif_epd_t epd, off_t loffset, size_t len, off_t roffset, int flags)
{
	av_note_call_site();
	return start_transfer(epd, &(struct request){__func__, .local = loffset, .remote = roffset,
						     .length = len, .flags = flags});
}

int scif_writeto(scif_epd_t epd, off_t loffset, size_t len, off_t roffset, int flags)
{
	av_note_call_site();
	return start_transfer(epd,
			      &(struct request){__func__, .writes = true, .local = loffset,
						.remote = roffset, .length = len, .flags = flags});
}

int scif_vreadfrom(scif_epd_t epd, void *addr, size_t len, off_t roffset, int flags)
{
	av_note_call_site();
	return start_transfer(epd,
			      &(struct request){__func__, .is_virtual = true, .memory = addr,
						.remote = roffset, .length = len, .flags = flags});
}

int scif_vwriteto(scif_epd_t epd, void *addr, size_t len, off_t roffset, int flags)
{
	av_note_call_site();
	return start_transfer(epd, &(struct request){__func__, .writes = true, .is_virtual = true,
						     .memory = addr, .remote = roffset,
						     .length = len, .flags = flags});
}

static bool names_one_side(int flags)
{
	return flags == SCIF_FENCE_INIT_SELF || flags == SCIF_FENCE_INIT_PEER;
}

int scif_fence_mark(scif_epd_t epd, int flags, int *mark)
{
	av_note_call_site();

	struct link *link;
	int error = find_live_link(__func__, epd, QUICK, &link);

	if (error)
		return result_of(error);
	if (!names_one_side(flags))
		error = refuse(__func__, SCIF_FENCE_FLAGS, (unsigned)flags);
	else if (!mark)
		error = refuse_argument(__func__, "mark", NULL_ARGUMENT, 0);
	else if (flags == SCIF_FENCE_INIT_SELF)
		*mark = (int)(link->mine->started & COUNT_MASK);
	else
		*mark = (int)((link->theirs->started & COUNT_MASK) | MARKS_PEER);
	link_put(link);
	return result_of(error);
}

static const struct side *marked_side(const struct link *link, uint32_t mark)
{
	return mark & MARKS_PEER ? link->theirs : link->mine;
}

/* With nothing under way, even a mark that was never given out has passed. */
static bool has_passed(const struct link *link, uint32_t mark)
{
	return has_finished(marked_side(link, mark), mark) ||
	       !has_late_work(marked_side(link, mark));
}

int scif_fence_wait(scif_epd_t epd, int mark)
{
	av_note_call_site();

	struct link *link;
	int error = find_live_link(__func__, epd, QUICK, &link);

	if (error)
		return result_of(error);
	while (!has_passed(link, (uint32_t)mark) && !link_is_broken(link))
		link_await(link, has_passed, (uint32_t)mark);
	/* A peer that closes waits for our transfers first; one that dies has lost them. */
	if (!has_passed(link, (uint32_t)mark) || (link->hung_up && !link->theirs->closed))
		error = link_report_reset(link, __func__);
	link_put(link);
	return result_of(error);
}

static int hold_signal_word(const char *call, struct link *link, struct side *side, off_t offset,
			    struct transfer *store)
{
	*store = (struct transfer){side == link->mine ? TO_SELF : TO_PEER, .ordered = true};
	if (offset % SIGNAL_ALIGNMENT)
		return refuse_argument(call, side == link->mine ? "loff" : "roff", SCIF_MISALIGNED,
				       (uint64_t)offset, SIGNAL_ALIGNMENT);

	int error = hold_range(call, link, side, offset, sizeof(uint64_t), SCIF_PROT_WRITE,
			       &store->remote);

	if (!error && store->remote.count > 1)
		return refuse(call, SCIF_SIGNAL_SPANS, (uint64_t)offset);
	return error;
}

int scif_fence_signal(scif_epd_t epd, off_t loff, uint64_t lval, off_t roff, uint64_t rval,
		      int flags)
{
	av_note_call_site();

	struct signal signal = {.values = {rval, lval}};
	struct link *link;
	int error = find_live_link(__func__, epd, QUICK, &link);

	if (error)
		return result_of(error);
	if (!names_one_side(flags & ~SIGNAL_FLAGS) || !(flags & SIGNAL_FLAGS))
		error = refuse(__func__, SCIF_FENCE_FLAGS, (unsigned)flags);
	if (!error && flags & SCIF_SIGNAL_REMOTE)
		error = hold_signal_word(__func__, link, link->theirs, roff, &signal.stores[0]);
	if (!error && flags & SCIF_SIGNAL_LOCAL)
		error = hold_signal_word(__func__, link, link->mine, loff, &signal.stores[1]);
	signal.after = flags & SCIF_FENCE_INIT_SELF ? link->mine : link->theirs;
	if (!error && !has_late_work(signal.after))
		error = explain_failed_copy(__func__, link, store_signal(link, &signal), roff);
	else if (!error && !signal_late(link, &signal))
		error = refuse_for_shortage(__func__, ENOMEM);
	if (error) {
		release_transfer(&signal.stores[0]);
		release_transfer(&signal.stores[1]);
	}
	link_put(link);
	return result_of(error);
}
