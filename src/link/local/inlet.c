/* The consumer's ends of lanes: from their entries to completions. */
#include "link/local/inlet.h"

#include <stdlib.h>

#include "device/responder.h"
#include "link/local/lane.h"
#include "link/local/note.h"
#include "os/clock.h"

#define REST AV_MICROSECOND

enum {
	STREAM_BATCH = 3,
	RAREST_PROBE = 1023,
	FIRST_CAPACITY = 4,
	MAX_GROWTHS = 16
};

struct inlet {
	struct av_lane *_Atomic lane;
	_Atomic uint32_t consumed;
	uint32_t bytes_consumed;
	av_member_id member;
	_Atomic uint64_t rests_until; /* or 0 */
	uint16_t probe_in, probe_interval;
};

/* It changes under the CQ's lock, but av_inlets_pending takes none. So outgrown arrays stay. */
struct av_inlets {
	_Atomic uint32_t count;
	uint32_t capacity;
	struct inlet *_Atomic array;
	struct inlet first[FIRST_CAPACITY];
	struct inlet *grown[MAX_GROWTHS];
	unsigned growths;
	struct av_cq *cq;
	struct av_list node;
};

/* The CQs that have lanes. The lock comes before a CQ's. */
static struct av_list all = AV_LIST_INIT(all);
static struct av_lock all_lock;

void av_inlets_after_fork(void)
{
	av_list_init(&all);
	all_lock = (struct av_lock){0};
}

AV_INLINE bool has_entry(struct av_lane *lane, uint32_t position)
{
	return av_acquire(&lane->entries[position % AV_LANE_ENTRIES].sequence) == position + 1;
}

AV_INLINE bool rests(const struct inlet *inlet)
{
	uint64_t until = av_load(&inlet->rests_until);

	return unlikely(until) && av_now() < until;
}

bool av_inlets_pending(struct av_cq *cq)
{
	struct av_inlets *inlets = av_acquire(&cq->inlets);
	uint32_t count = av_acquire(&inlets->count);
	struct inlet *array = av_acquire(&inlets->array);

	for (uint32_t i = 0; i < count; i++)
		if (!rests(&array[i]) &&
		    has_entry(av_acquire(&array[i].lane), av_load(&array[i].consumed)))
			return true;
	return false;
}

/*
 * A consumer that keeps up with a stream polls the very line that the producer writes next, and
 * each message then costs both a trip between cores. So after a batch it leaves the lane alone for
 * a moment. If that brings no batch, it is no stream, and the next try comes twice as late.
 */
AV_INLINE void pace(struct inlet *inlet, struct av_lane *lane, uint32_t batch)
{
	bool rested = av_load(&inlet->rests_until), rest = rested && batch >= STREAM_BATCH;

	if (likely(!rested && batch < 2))
		return;
	if (rested) {
		inlet->probe_interval =
			rest ? 0 : AV_MIN(2 * inlet->probe_interval + 1, RAREST_PROBE);
		inlet->probe_in = inlet->probe_interval;
		if (rest || inlet->probe_interval > STREAM_BATCH)
			av_store(&lane->streaming, rest);
	} else {
		rest = !inlet->probe_in--;
	}
	av_store(&inlet->rests_until, rest ? av_now() + REST : 0);
}

AV_INLINE struct av_arrival arrival_of(const struct av_entry_head *head)
{
	return (struct av_arrival){
		.opcode = head->flags & AV_ENTRY_WRITE ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
		.length = head->length,
		.immediate = head->immediate,
		.wc_flags = head->flags & (AV_ENTRY_WITH_IMM | AV_ENTRY_WITH_INV),
		.solicited = head->flags & AV_ENTRY_SOLICITED,
	};
}

/* False, with a cause, if the receive has to fail. */
static bool place(struct av_cq *cq, struct av_rq *rq, const struct av_entry_head *head,
		  const char *bytes, struct av_cause *cause)
{
	struct av_buffers buffers = av_receive_buffers(rq, head->slot, &cq->placing);

	if (head->flags & AV_ENTRY_FAILED)
		return av_set_cause(cause, (struct av_cause){.code = head->immediate});
	return !(head->flags & AV_ENTRY_CARRIES) ||
	       av_buffers_copy_in(&buffers, 0, bytes, head->length, cause);
}

static void take_datagram(struct av_qp *qp, const struct av_entry_head *head, const char *bytes,
			  uint64_t timestamp)
{
	bool grh = head->flags & AV_ENTRY_GRH;
	struct av_datagram datagram = {
		.source_qp = head->other,
		.source_lid = head->source_lid,
		.sl = head->sl,
		.grh = grh ? bytes : NULL,
		.payload = bytes + (grh ? AV_GRH_BYTES : 0),
		.arrival = arrival_of(head),
	};

	if (qp->ibv.qp_type == IBV_QPT_UD && head->flags & AV_ENTRY_CARRIES)
		av_responder_place_datagram(qp, &datagram, timestamp);
}

static void take_for_xrc(struct av_cq *cq, struct av_srq *srq, const struct av_entry_head *head,
			 const char *bytes, uint64_t timestamp)
{
	struct av_arrival arrival = arrival_of(head);
	struct av_origin origin = {.qp_number = head->other, .timestamp = timestamp};
	struct av_cause cause;

	if (place(cq, &srq->rq, head, bytes, &cause))
		av_responder_deliver(cq, NULL, &srq->rq, head->slot, &arrival, &origin);
	else
		av_receive_fail(cq, &srq->rq, head->slot, head->other, &cause);
}

/* An entry for an XRC SRQ, or one that came too late for its QP. */
static AV_COLD void take_other(struct av_cq *cq, av_member_id from,
			       const struct av_entry_head *head, const char *bytes,
			       uint64_t timestamp)
{
	if (head->flags & AV_ENTRY_DATAGRAM)
		return;
	struct av_object *object = av_record_get(head->number, AV_SRQ);
	bool xrc = object;

	if (!xrc && !(object = av_record_get(head->other, AV_SRQ)))
		return;
	struct av_srq *srq = av_container(object, struct av_srq, object);

	if (!xrc)
		av_srq_recover(&srq->rq, from, head->slot & AV_TICKET_SLOT_MASK);
	else if (srq->cq == cq && av_load(&srq->record->incarnation) == head->incarnation &&
		 av_srq_holds(&srq->rq, head->slot))
		take_for_xrc(cq, srq, head, bytes, timestamp);
	av_record_put(srq->ibv.handle);
}

AV_INLINE struct av_qp *receiver_of(struct av_cq *cq, const struct av_entry_head *head)
{
	struct av_object *object = av_record_peek(head->number);
	struct av_qp *qp =
		object && object->kind == AV_QP ? av_container(object, struct av_qp, object) : NULL;

	if (unlikely(!qp || qp->ibv.recv_cq != &cq->ibv ||
		     av_load(&qp->record->incarnation) != head->incarnation || qp->receive_failed))
		return NULL;
	return qp;
}

AV_INLINE void take(struct av_cq *cq, av_member_id from, const struct av_entry_head *head,
		    const char *bytes, uint64_t timestamp)
{
	struct av_qp *qp = receiver_of(cq, head);
	struct av_cause cause;

	if (unlikely(!qp)) {
		take_other(cq, from, head, bytes, timestamp);
		return;
	}
	if (head->flags & AV_ENTRY_DATAGRAM) {
		take_datagram(qp, head, bytes, timestamp);
		return;
	}
	struct av_rq *rq = qp->receives;

	if (unlikely(rq->view.tickets
			     ? !av_srq_holds(rq, head->slot)
			     : head->slot != rq->completed ||
				       av_acquire(&av_receive_stub(rq, head->slot)->posted) !=
					       head->slot + 1))
		return;
	if (head->flags & (AV_ENTRY_CARRIES | AV_ENTRY_FAILED) &&
	    !place(cq, rq, head, bytes, &cause)) {
		av_responder_fail_receive(qp, head->slot, &cause, !(head->flags & AV_ENTRY_FAILED));
		return;
	}
	struct av_arrival arrival = arrival_of(head);
	struct av_origin origin = {head->number, qp->attr.dest_qp_num, head->source_lid, head->sl,
				   timestamp};

	av_responder_deliver(cq, qp, rq, head->slot, &arrival, &origin);
}

/* At most one lap, so that a fast producer cannot keep us here. */
AV_INLINE void drain(struct av_cq *cq, struct inlet *inlet, bool polled)
{
	struct av_lane *lane = av_load(&inlet->lane);
	uint32_t first = av_load(&inlet->consumed), position = first, fetched = first;
	uint32_t known = av_load(&inlet->rests_until) ? av_load(&lane->produced) : first;

	if (known - first > AV_LANE_ENTRIES)
		known = first;

	for (; position - first < AV_LANE_ENTRIES && has_entry(lane, position); position++) {
		struct av_entry *entry = &lane->entries[position % AV_LANE_ENTRIES];
		struct av_entry_head head = entry->head;

		for (; fetched != known && fetched - position <= AV_LANE_AHEAD; fetched++)
			__builtin_prefetch(&lane->entries[fetched % AV_LANE_ENTRIES]);

		atomic_signal_fence(memory_order_acquire); /* checks go by the copy */
		uint64_t size = av_entry_carried(&head);

		if (likely(size <= AV_LANE_MAX_CARRIED))
			take(cq, inlet->member, &head,
			     av_lane_bytes(lane, entry, (uint32_t)size, &inlet->bytes_consumed),
			     cq->timestamps ? entry->timestamp : 0);
	}
	if (polled)
		pace(inlet, lane, position - first);
	if (position == first)
		return;
	av_store(&inlet->consumed, position);
	av_store(&lane->room, av_load(&cq->record->capacity) - (polled ? 0 : av_load(&cq->count)));
	av_release(&lane->bytes_consumed, inlet->bytes_consumed);
	av_release(&lane->consumed, position);
}

void av_inlets_collect(struct av_cq *cq)
{
	struct av_inlets *inlets = av_load(&cq->inlets);
	struct inlet *array = av_load(&inlets->array);

	for (uint32_t i = 0; i < av_load(&inlets->count); i++)
		drain(cq, &array[i], !cq->unattended);
}

void av_inlets_collect_all(void)
{
	av_lock(&all_lock);
	av_list_each(node, &all)
		av_cq_collect_unattended(av_container(node, struct av_inlets, node)->cq);
	av_unlock(&all_lock);
}

static void copy_inlet(struct inlet *to, const struct inlet *from)
{
	av_store(&to->consumed, av_load(&from->consumed));
	to->bytes_consumed = from->bytes_consumed;
	to->member = from->member;
	av_release(&to->lane, av_load(&from->lane));
}

/* The next four need both locks. */

static struct av_inlets *inlets_of(struct av_cq *cq)
{
	struct av_inlets *inlets = av_load(&cq->inlets);

	if (inlets || !(inlets = calloc(1, sizeof(*inlets))))
		return inlets;
	inlets->capacity = FIRST_CAPACITY;
	inlets->cq = cq;
	av_store(&inlets->array, inlets->first);
	av_list_append(&all, &inlets->node);
	av_release(&cq->inlets, inlets);
	return inlets;
}

static bool make_room(struct av_inlets *inlets)
{
	if (av_load(&inlets->count) < inlets->capacity)
		return true;
	struct inlet *array = inlets->growths < MAX_GROWTHS
				      ? calloc(2 * (size_t)inlets->capacity, sizeof(*array))
				      : NULL;

	if (!array)
		return false;
	for (uint32_t i = 0; i < inlets->capacity; i++)
		copy_inlet(&array[i], &av_load(&inlets->array)[i]);
	inlets->grown[inlets->growths++] = array;
	inlets->capacity *= 2;
	av_release(&inlets->array, array);
	return true;
}

static void close_inlet(struct av_inlets *inlets, av_member_id member)
{
	struct inlet *array = av_load(&inlets->array);
	uint32_t count = av_load(&inlets->count);

	for (uint32_t i = 0; i < count; i++) {
		struct av_lane *lane = av_load(&array[i].lane);

		if (array[i].member != member)
			continue;
		drain(inlets->cq, &array[i], false);
		copy_inlet(&array[i], &array[count - 1]);
		av_release(&inlets->count, count - 1);
		av_retire(lane, sizeof(*lane));
		return;
	}
}

static struct av_lane *add_inlet(struct av_inlets *inlets, av_member_id member)
{
	struct av_lane *lane = make_room(inlets) ? av_arena_alloc(sizeof(*lane)) : NULL;
	uint32_t count = av_load(&inlets->count);

	if (!lane)
		return NULL;
	av_store(&lane->room, av_load(&inlets->cq->record->capacity) - av_load(&inlets->cq->count));
	copy_inlet(&av_load(&inlets->array)[count],
		   &(struct inlet){.lane = lane, .member = member});
	av_release(&inlets->count, count + 1);
	return lane;
}

uint32_t av_inlet_open(struct av_cq *cq, av_member_id member)
{
	av_lock(&all_lock);
	av_lock(&cq->lock);
	struct av_inlets *inlets = inlets_of(cq);

	if (inlets)
		close_inlet(inlets, member);
	struct av_lane *lane = inlets ? add_inlet(inlets, member) : NULL;

	av_unlock(&cq->lock);
	av_unlock(&all_lock);
	return av_arena_offset(lane);
}

void av_inlets_close(av_member_id member)
{
	av_lock(&all_lock);
	av_list_each(node, &all) {
		struct av_inlets *inlets = av_container(node, struct av_inlets, node);

		av_lock(&inlets->cq->lock);
		close_inlet(inlets, member);
		av_unlock(&inlets->cq->lock);
	}
	av_unlock(&all_lock);
}

/* The CQ's queues are gone, and each has waited out its senders. */
void av_inlets_forget(struct av_cq *cq)
{
	av_lock(&all_lock);
	struct av_inlets *inlets = av_load(&cq->inlets);

	if (inlets)
		av_list_remove(&inlets->node);
	av_unlock(&all_lock);
	if (!inlets)
		return;
	for (uint32_t i = 0; i < av_load(&inlets->count); i++) {
		struct inlet *inlet = &av_load(&inlets->array)[i];
		struct av_peer *peer = av_peer_get(inlet->member);

		if (peer) {
			av_note_send(peer,
				     &(struct av_note){.kind = AV_NOTE_LANE, .cq = cq->ibv.handle});
			av_peer_put(peer);
		}
		av_retire(av_load(&inlet->lane), sizeof(struct av_lane));
	}
	for (unsigned i = 0; i < inlets->growths; i++)
		free(inlets->grown[i]);
	av_store(&cq->inlets, NULL);
	free(inlets);
}
