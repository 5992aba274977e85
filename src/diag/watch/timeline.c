/*
 * A request is a slice from its post to its completion. Those of one QP overlap without nesting, so
 * each takes a free subtrack: a track with the QP's name, which Perfetto shows together with the
 * others.
 *
 * No message carries a number for its arrow, so both ends work one out. A datagram has its sender
 * and its PSN. On a connection the Nth message that takes a receive completes the Nth receive.
 */
#include "diag/watch/timeline.h"

#include "device/request.h"
#include "diag/names.h"
#include "diag/site.h"
#include "diag/watch/qp_counters.h"

#define TRACK_NAME_SIZE 96
/* Larger identifiers are usually pointers. */
#define LARGEST_DECIMAL_ID 0xffffffff

struct av_timeline {
	av_track events; /* all that is not a request */

	/* Under the QP's lock. */
	uint32_t mask, oldest, next; /* the counts of the open slices */
	uint32_t free_subtracks;
	uint64_t messages_sent;
	uint64_t started_at; /* of the oldest request, on UC */
	bool dropped;        /* likewise */

	/* Under the receive CQ's lock. */
	uint64_t messages_received, datagram_arrow;

	/* Of each slot of the queue, and then a stack of those that are free. */
	av_track subtracks[];
};

struct details {
	unsigned count;
	struct av_trace_detail all[AV_TRACE_MAX_DETAILS];
};

static void add_number(struct details *details, const char *name, uint64_t number)
{
	details->all[details->count++] = (struct av_trace_detail){name, .number = number};
}

static void add_hexadecimal(struct details *details, const char *name, uint64_t number)
{
	details->all[details->count++] =
		(struct av_trace_detail){name, number, .hexadecimal = true};
}

static void add_text(struct details *details, const char *name, const char *text)
{
	details->all[details->count++] = (struct av_trace_detail){name, .text = text};
}

static void start_details(struct details *details, uint64_t wr_id)
{
	details->count = 1;
	details->all[0] =
		(struct av_trace_detail){"wr_id", wr_id, .hexadecimal = wr_id > LARGEST_DECIMAL_ID};
}

static void trace_with(struct av_trace_event event, const struct details *details)
{
	event.details = details->all;
	event.detail_count = details->count;
	av_trace(&event);
}

static void mark(av_track track, const char *name, const void *site)
{
	av_trace(&(struct av_trace_event){AV_TRACE_INSTANT, track, name, .site = site});
}

static struct av_timeline *timeline_of(const struct av_qp *qp)
{
	return av_qp_watch(qp) ? av_qp_watch(qp)->timeline : NULL;
}

static av_track track_of_cq(const struct av_cq *cq)
{
	return AV_TRACK_FIRST_CQ + cq->ibv.handle;
}

static av_track track_of_srq(const struct av_srq *srq)
{
	return AV_TRACK_FIRST_SRQ + srq->ibv.handle;
}

static uint64_t mix(uint64_t a, uint64_t b)
{
	a = (a ^ b) * UINT64_C(0x9e3779b97f4a7c15);
	return (a ^ a >> 32) * UINT64_C(0xd6e8feb86659fd93) | 1;
}

static uint64_t arrow_of_datagram(uint32_t source_qp, uint32_t psn)
{
	return mix(1, (uint64_t)source_qp << 32 | (psn & AV_PSN_MASK));
}

static uint64_t arrow_of_completion(uint32_t qp_number, uint32_t count)
{
	return mix(mix(2, av_trace_process()), (uint64_t)qp_number << 32 | count);
}

static bool is_on_wire(const struct av_qp *qp)
{
	return qp->route.link && qp->route.link == qp->object.context->device->network_link;
}

/* Hosts may use the same QP numbers, so on a wire the sender's address counts too. */
static uint64_t arrow_of_message(const struct av_qp *qp, bool sending, uint64_t index)
{
	const union ibv_gid *sender = sending ? &qp->route.sgid : &qp->route.attr.grh.dgid;
	uint64_t from = sending ? qp->ibv.qp_num : qp->attr.dest_qp_num;
	uint64_t to = sending ? qp->attr.dest_qp_num : qp->ibv.qp_num;

	return mix(mix(mix(3, is_on_wire(qp) ? sender->global.interface_id : 0), from << 32 | to),
		   index);
}

/* A wire may lose a UC message unseen, and XRC's receives are spread over processes. */
static bool counts_messages(const struct av_qp *qp)
{
	return qp->ibv.qp_type == IBV_QPT_RC || (qp->ibv.qp_type == IBV_QPT_UC && !is_on_wire(qp));
}

static bool takes_receive(const struct ibv_send_wr *wr)
{
	return av_opcode_in(wr->opcode, AV_SENDS | AV_OPCODE_BIT(IBV_WR_RDMA_WRITE_WITH_IMM));
}

static av_track new_track_for(const struct av_qp *qp)
{
	AV_TEXT(name, TRACK_NAME_SIZE);

	av_text_add(&name, "QP 0x%06x (%s, %s)", qp->ibv.qp_num, av_name(AV_NAMES_QPTYPE, qp->type),
		    qp->object.context->device->name);
	return av_trace_new_track(name.data);
}

size_t av_timeline_size(const struct av_qp *qp)
{
	return sizeof(struct av_timeline) + 2 * sizeof(av_track) * av_power_of_two(qp->sq.capacity);
}

static void name_queue(av_track track, const char *kind, uint32_t number,
		       const struct av_object *object)
{
	AV_TEXT(name, TRACK_NAME_SIZE);

	av_text_add(&name, object->kind == AV_CQ ? "%s %u (%s)" : "%s 0x%06x (%s)", kind, number,
		    object->context->device->name);
	av_trace_name_track(track, name.data);
}

void av_timeline_created(struct av_object *object)
{
	struct av_qp *qp = av_container(object, struct av_qp, object);
	struct av_cq *cq = av_container(object, struct av_cq, object);
	struct av_srq *srq = av_container(object, struct av_srq, object);

	if (object->kind == AV_CQ) {
		name_queue(track_of_cq(cq), "CQ", cq->ibv.handle, object);
	} else if (object->kind == AV_SRQ) {
		name_queue(track_of_srq(srq), "SRQ", srq->ibv.handle, object);
	} else if (object->kind == AV_QP && timeline_of(qp)) {
		timeline_of(qp)->mask = av_power_of_two(qp->sq.capacity) - 1;
		timeline_of(qp)->events = new_track_for(qp);
		mark(timeline_of(qp)->events, "created", object->site);
	}
}

void av_timeline_destroying(struct av_object *object)
{
	struct av_qp *qp = av_container(object, struct av_qp, object);

	if (object->kind == AV_QP && timeline_of(qp))
		mark(timeline_of(qp)->events, "destroyed", NULL);
}

void av_timeline_modified(struct av_qp *qp)
{
	struct details details = {0};

	if (!timeline_of(qp))
		return;
	if (qp->state == IBV_QPS_RTR && qp->ibv.qp_type != IBV_QPT_UD)
		add_hexadecimal(&details, "peer QP", qp->attr.dest_qp_num);
	trace_with((struct av_trace_event){AV_TRACE_INSTANT, timeline_of(qp)->events,
					   .name = av_name(AV_NAMES_STATE, qp->state)},
		   &details);
}

static av_track *free_stack(struct av_timeline *timeline)
{
	return timeline->subtracks + timeline->mask + 1;
}

static bool is_open(const struct av_timeline *timeline, uint32_t count)
{
	return timeline && count - timeline->oldest < timeline->next - timeline->oldest;
}

static void end_oldest(struct av_timeline *timeline)
{
	av_track subtrack = timeline->subtracks[timeline->oldest++ & timeline->mask];

	av_trace(&(struct av_trace_event){AV_TRACE_END, .track = subtrack});
	free_stack(timeline)[timeline->free_subtracks++] = subtrack;
}

void av_timeline_resetting(struct av_qp *qp)
{
	struct av_timeline *timeline = timeline_of(qp);

	if (!timeline)
		return;
	while (timeline->oldest != timeline->next) {
		av_timeline_step(qp, timeline->oldest, "discarded");
		end_oldest(timeline);
	}
	timeline->oldest = timeline->next = 0;
	timeline->messages_sent = timeline->messages_received = 0;
}

static const char *flags_of(const struct av_qp *qp, const struct ibv_send_wr *wr)
{
	static const char *const names[] = {
		NULL,     "FENCE",        "SIGNALED",        "FENCE|SIGNALED",
		"INLINE", "FENCE|INLINE", "SIGNALED|INLINE", "FENCE|SIGNALED|INLINE"};

	return names[(wr->send_flags & IBV_SEND_FENCE ? 1 : 0) |
		     (wr->send_flags & IBV_SEND_SIGNALED || qp->signal_all ? 2 : 0) |
		     (wr->send_flags & IBV_SEND_INLINE ? 4 : 0)];
}

static void describe(const struct av_qp *qp, const struct av_wqe *wqe, struct details *details)
{
	const struct ibv_send_wr *wr = &wqe->wr;

	start_details(details, wr->wr_id);
	add_number(details, "bytes", wqe->length);
	if (wr->num_sge && !(wr->send_flags & IBV_SEND_INLINE))
		add_hexadecimal(details, "local", wr->sg_list->addr);
	if (qp->ibv.qp_type == IBV_QPT_UD) {
		add_hexadecimal(details, "peer QP", wr->wr.ud.remote_qpn);
	} else if (av_opcode_in(wr->opcode, AV_ATOMICS)) {
		add_hexadecimal(details, "remote", wr->wr.atomic.remote_addr);
		add_hexadecimal(details, "rkey", wr->wr.atomic.rkey);
	} else if (av_opcode_in(wr->opcode, AV_WRITES | AV_FETCHES)) {
		add_hexadecimal(details, "remote", wr->wr.rdma.remote_addr);
		add_hexadecimal(details, "rkey", wr->wr.rdma.rkey);
	}
	if (flags_of(qp, wr))
		add_text(details, "flags", flags_of(qp, wr));
}

void av_timeline_posting(struct av_qp *qp, const struct av_wqe *wqe)
{
	struct av_timeline *timeline = timeline_of(qp);
	const struct ibv_send_wr *wr = &wqe->wr;
	const char *name = av_name(AV_NAMES_OPCODE, wr->opcode);
	struct av_trace_event event = {AV_TRACE_BEGIN, .name = *name == '?' ? "request" : name,
				       .site = wqe->site};
	struct details details;

	if (!timeline)
		return;
	event.track = timeline->free_subtracks ? free_stack(timeline)[--timeline->free_subtracks]
					       : new_track_for(qp);
	if (timeline->oldest == timeline->next)
		timeline->oldest = qp->sq.posted;
	timeline->subtracks[qp->sq.posted & timeline->mask] = event.track;
	timeline->next = qp->sq.posted + 1;
	if (takes_receive(wr) && qp->ibv.qp_type == IBV_QPT_UD)
		event.starts[0] = arrow_of_datagram(
			qp->ibv.qp_num, qp->attr.sq_psn + qp->sq.posted - qp->sq.completed);
	else if (takes_receive(wr) && qp->ibv.qp_type == IBV_QPT_RC)
		event.starts[0] = arrow_of_message(qp, true, timeline->messages_sent++);
	if ((qp->signal_all || wr->send_flags & IBV_SEND_SIGNALED) && !qp->self_retiring)
		event.starts[1] = arrow_of_completion(qp->ibv.qp_num, qp->sq.posted + 1);
	describe(qp, wqe, &details);
	trace_with(event, &details);
}

void av_timeline_step(struct av_qp *qp, uint32_t count, const char *name)
{
	struct av_timeline *timeline = timeline_of(qp);

	if (is_open(timeline, count))
		mark(timeline->subtracks[count & timeline->mask], name, NULL);
}

static void mark_cause(struct av_timeline *timeline, uint32_t count, const char *name,
		       const struct av_cause *cause)
{
	struct details details = {0};

	add_text(&details, "code", av_cause_name(cause->code));
	trace_with((struct av_trace_event){AV_TRACE_INSTANT,
					   timeline->subtracks[count & timeline->mask],
					   .name = name},
		   &details);
}

void av_timeline_incident(const struct av_incident *incident)
{
	struct av_timeline *timeline = timeline_of(incident->qp);
	uint32_t count;

	if (incident->kind != AV_REQUEST_DROPPED ||
	    !is_open(timeline, count = incident->qp->sq.completed))
		return;
	timeline->dropped = true;
	mark_cause(timeline, count, "dropped", incident->cause);
}

/*
 * Only afterwards is it known whether a UC message counts. Its arrow starts at an earlier time,
 * since the receive may have completed by then.
 */
static void follow_unreliable(struct av_timeline *timeline, const struct av_request_event *event)
{
	if (event->moment == AV_STARTS) {
		timeline->started_at = av_trace_time();
		timeline->dropped = false;
	} else if (event->moment == AV_TAKES_EFFECT && !event->cause && !timeline->dropped) {
		av_trace(&(struct av_trace_event){
			AV_TRACE_INSTANT, timeline->subtracks[event->count & timeline->mask],
			"sent", .time = timeline->started_at,
			.starts = {arrow_of_message(event->qp, true, timeline->messages_sent++)}});
	}
}

static bool is_held(const struct av_schedule *schedule)
{
	return schedule->not_before[AV_STARTS] || schedule->not_before[AV_TAKES_EFFECT] ||
	       schedule->not_before[AV_COMPLETES];
}

void av_timeline_moment(const struct av_request_event *event)
{
	struct av_qp *qp = event->qp;
	struct av_timeline *timeline = timeline_of(qp);

	if (!is_open(timeline, event->count))
		return;
	if (qp->ibv.qp_type == IBV_QPT_UC && counts_messages(qp) && takes_receive(&event->wqe->wr))
		follow_unreliable(timeline, event);
	if (event->moment != AV_COMPLETES) {
		if (is_held(&event->wqe->schedule) && !event->cause)
			av_timeline_step(qp, event->count,
					 event->moment == AV_STARTS ? "starts" : "takes effect");
		return;
	}
	if (event->cause)
		mark_cause(timeline, event->count,
			   av_name(AV_NAMES_STATUS, av_outcome(event->cause).status), event->cause);
	while (is_open(timeline, event->count))
		end_oldest(timeline);
}

void av_timeline_receive_posted(struct av_object *owner, const struct ibv_recv_wr *wr,
				const void *site)
{
	struct av_qp *qp = av_container(owner, struct av_qp, object);
	struct av_trace_event event = {AV_TRACE_INSTANT, .name = "receive posted",
				       .site = av_site_keep(site)};
	struct details details;
	uint64_t bytes = 0;

	if (owner->kind == AV_SRQ)
		event.track = track_of_srq(av_container(owner, struct av_srq, object));
	else if (timeline_of(qp))
		event.track = timeline_of(qp)->events;
	else
		return;
	for (int i = 0; i < wr->num_sge; i++)
		bytes += wr->sg_list[i].length;
	start_details(&details, wr->wr_id);
	add_number(&details, "bytes", bytes);
	if (wr->num_sge)
		add_hexadecimal(&details, "local", wr->sg_list->addr);
	trace_with(event, &details);
}

void av_timeline_datagram(struct av_qp *qp, uint32_t source_qp, uint32_t psn)
{
	if (timeline_of(qp))
		timeline_of(qp)->datagram_arrow = arrow_of_datagram(source_qp, psn);
}

void av_timeline_received(struct av_cq *cq, const struct av_cqe *cqe)
{
	const struct ibv_wc *wc = &cqe->wc;
	struct av_qp *qp = av_qp_get(wc->qp_num);
	struct av_timeline *timeline = qp ? timeline_of(qp) : NULL;
	struct av_trace_event event = {
		AV_TRACE_INSTANT, timeline ? timeline->events : track_of_cq(cq),
		.name = wc->status ? av_name(AV_NAMES_STATUS, wc->status) : "received"};
	struct details details;

	if (timeline && wc->status != IBV_WC_WR_FLUSH_ERR) {
		if (qp->ibv.qp_type == IBV_QPT_UD)
			event.ends = timeline->datagram_arrow;
		else if (counts_messages(qp))
			event.ends = arrow_of_message(qp, false, timeline->messages_received++);
	}
	start_details(&details, wc->wr_id);
	if (!wc->status)
		add_number(&details, "bytes", wc->byte_len);
	if (!wc->status && wc->wc_flags & IBV_WC_WITH_IMM)
		add_hexadecimal(&details, "immediate", be32toh(wc->imm_data));
	trace_with(event, &details);
	if (qp)
		av_qp_put(qp);
}

void av_timeline_polled(struct av_cq *cq, const struct av_cqe *cqe)
{
	bool is_receive = cqe->wc.opcode & IBV_WC_RECV;
	struct av_trace_event event = {AV_TRACE_INSTANT, track_of_cq(cq),
				       .name = is_receive ? "receive polled" : "request polled"};
	struct details details;

	if (!is_receive && cqe->retired)
		event.ends = arrow_of_completion(cqe->wc.qp_num, cqe->retired_value);
	start_details(&details, cqe->wc.wr_id);
	add_hexadecimal(&details, "QP", cqe->wc.qp_num);
	if (cqe->wc.status)
		add_text(&details, "status", av_name(AV_NAMES_STATUS, cqe->wc.status));
	trace_with(event, &details);
}

void av_timeline_event(const struct av_object *object, const struct ibv_async_event *event)
{
	struct details details = {0};

	if (!object)
		add_number(&details, "port", (uint64_t)event->element.port_num);
	else if (object->kind == AV_CQ)
		add_number(&details, "CQ", event->element.cq->handle);
	else if (object->kind == AV_SRQ)
		add_hexadecimal(&details, "SRQ", event->element.srq->handle);
	else
		add_hexadecimal(&details, "QP", event->element.qp->qp_num);
	trace_with((struct av_trace_event){AV_TRACE_INSTANT, AV_TRACK_ASYNC_EVENTS,
					   .name = av_name(AV_NAMES_EVENT, event->event_type)},
		   &details);
}
