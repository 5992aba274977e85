/* The consumer's ends of rings: from their entries to completions. */
#include "link/local/consumer.h"

#include <stdlib.h>

#include "device/placement.h"
#include "link/local/completion_ring.h"
#include "link/local/note.h"
#include "os/clock.h"

#define REST AV_MICROSECOND

enum {
	STREAM_BATCH = 3,
	RAREST_PROBE = 1023,
	FIRST_CAPACITY = 4,
	MAX_GROWTHS = 16
};

struct consumer {
	struct av_completion_ring *_Atomic ring;
	_Atomic uint32_t consumed;
	uint32_t bytes_consumed;
	av_member_id member;
	_Atomic uint64_t rests_until; /* or 0 */
	uint16_t probe_in, probe_interval;
};

/* It changes under the CQ's lock, but is_pending takes none. So outgrown arrays stay. */
struct av_consumers {
	struct av_cq_source source;
	_Atomic uint32_t count;
	uint32_t capacity;
	struct consumer *_Atomic array;
	struct consumer first[FIRST_CAPACITY];
	struct consumer *grown[MAX_GROWTHS];
	unsigned growths;
	struct av_cq *cq;
	struct av_list node;
};

/* The CQs that have rings. The lock comes before a CQ's. */
static struct av_list all = AV_LIST_INIT(all);
static struct av_lock all_lock;

void av_consumers_after_fork(void)
{
	av_list_init(&all);
	all_lock = (struct av_lock){0};
}

AV_INLINE bool has_entry(struct av_completion_ring *ring, uint32_t position)
{
	return av_acquire(&ring->entries[position % AV_RING_ENTRIES].sequence) == position + 1;
}

AV_INLINE bool rests(const struct consumer *consumer)
{
	uint64_t until = av_load(&consumer->rests_until);

	return unlikely(until) && av_now() < until;
}

static bool is_pending(struct av_cq_source *source)
{
	struct av_consumers *consumers = av_container(source, struct av_consumers, source);
	uint32_t count = av_acquire(&consumers->count);
	struct consumer *array = av_acquire(&consumers->array);

	for (uint32_t i = 0; i < count; i++)
		if (!rests(&array[i]) &&
		    has_entry(av_acquire(&array[i].ring), av_load(&array[i].consumed)))
			return true;
	return false;
}

/*
 * A consumer that keeps up with a stream polls the very line that the producer writes next, and
 * each message then costs both a trip between cores. So after a batch it leaves the ring alone for
 * a moment. If that brings no batch, it is no stream, and the next try comes twice as late.
 */
AV_INLINE void pace(struct consumer *consumer, struct av_completion_ring *ring, uint32_t batch)
{
	bool rested = av_load(&consumer->rests_until), rest = rested && batch >= STREAM_BATCH;

	if (likely(!rested && batch < 2))
		return;
	if (rested) {
		consumer->probe_interval =
			rest ? 0 : AV_MIN(2 * consumer->probe_interval + 1, RAREST_PROBE);
		consumer->probe_in = consumer->probe_interval;
		if (rest || consumer->probe_interval > STREAM_BATCH)
			av_store(&ring->streaming, rest);
	} else {
		rest = !consumer->probe_in--;
	}
	av_store(&consumer->rests_until, rest ? av_now() + REST : 0);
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

	buffers.late = av_on_engine_thread();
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
		.psn = head->slot,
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
AV_INLINE void drain(struct av_cq *cq, struct consumer *consumer, bool polled)
{
	struct av_completion_ring *ring = av_load(&consumer->ring);
	uint32_t first = av_load(&consumer->consumed), position = first, fetched = first;
	uint32_t known = av_load(&consumer->rests_until) ? av_load(&ring->produced) : first;

	if (known - first > AV_RING_ENTRIES)
		known = first;

	for (; position - first < AV_RING_ENTRIES && has_entry(ring, position); position++) {
		struct av_entry *entry = &ring->entries[position % AV_RING_ENTRIES];
		struct av_entry_head head = entry->head;

		for (; fetched != known && fetched - position <= AV_RING_AHEAD; fetched++)
			__builtin_prefetch(&ring->entries[fetched % AV_RING_ENTRIES]);

		atomic_signal_fence(memory_order_acquire); /* checks go by the copy */
		uint64_t size = av_entry_carried(&head);

		if (likely(size <= AV_RING_MAX_CARRIED))
			take(cq, consumer->member, &head,
			     av_completion_ring_bytes(ring, entry, (uint32_t)size,
						      &consumer->bytes_consumed),
			     cq->timestamps ? entry->timestamp : 0);
	}
	if (polled)
		pace(consumer, ring, position - first);
	if (position == first)
		return;
	av_store(&consumer->consumed, position);
	av_store(&ring->room, av_load(&cq->record->capacity) - (polled ? 0 : av_load(&cq->count)));
	av_release(&ring->bytes_consumed, consumer->bytes_consumed);
	av_release(&ring->consumed, position);
}

static void collect(struct av_cq_source *source)
{
	struct av_consumers *consumers = av_container(source, struct av_consumers, source);
	struct consumer *array = av_load(&consumers->array);

	for (uint32_t i = 0; i < av_load(&consumers->count); i++)
		drain(consumers->cq, &array[i], !consumers->cq->unattended);
}

void av_consumers_collect_all(void)
{
	av_lock(&all_lock);
	av_list_each(node, &all)
		av_cq_collect_unattended(av_container(node, struct av_consumers, node)->cq);
	av_unlock(&all_lock);
}

static void copy_consumer(struct consumer *to, const struct consumer *from)
{
	av_store(&to->consumed, av_load(&from->consumed));
	to->bytes_consumed = from->bytes_consumed;
	to->member = from->member;
	av_release(&to->ring, av_load(&from->ring));
}

static void destroy(struct av_cq_source *source);

/* The next four need both locks. */

static struct av_consumers *consumers_of(struct av_cq *cq)
{
	for (struct av_cq_source *source = av_load(&cq->sources); source; source = source->next)
		if (source->collect == collect)
			return av_container(source, struct av_consumers, source);
	struct av_consumers *consumers = calloc(1, sizeof(*consumers));

	if (!consumers)
		return NULL;
	consumers->source =
		(struct av_cq_source){is_pending, collect, destroy, av_load(&cq->sources)};
	consumers->capacity = FIRST_CAPACITY;
	consumers->cq = cq;
	av_store(&consumers->array, consumers->first);
	av_list_append(&all, &consumers->node);
	av_release(&cq->sources, &consumers->source);
	return consumers;
}

static bool make_room(struct av_consumers *consumers)
{
	if (av_load(&consumers->count) < consumers->capacity)
		return true;
	struct consumer *array = consumers->growths < MAX_GROWTHS
					 ? calloc(2 * (size_t)consumers->capacity, sizeof(*array))
					 : NULL;

	if (!array)
		return false;
	for (uint32_t i = 0; i < consumers->capacity; i++)
		copy_consumer(&array[i], &av_load(&consumers->array)[i]);
	consumers->grown[consumers->growths++] = array;
	consumers->capacity *= 2;
	av_release(&consumers->array, array);
	return true;
}

static void close_consumer(struct av_consumers *consumers, av_member_id member)
{
	struct consumer *array = av_load(&consumers->array);
	uint32_t count = av_load(&consumers->count);

	for (uint32_t i = 0; i < count; i++) {
		struct av_completion_ring *ring = av_load(&array[i].ring);

		if (array[i].member != member)
			continue;
		drain(consumers->cq, &array[i], false);
		copy_consumer(&array[i], &array[count - 1]);
		av_release(&consumers->count, count - 1);
		av_retire(ring, sizeof(*ring));
		return;
	}
}

static struct av_completion_ring *add_consumer(struct av_consumers *consumers, av_member_id member)
{
	struct av_completion_ring *ring =
		make_room(consumers) ? av_arena_alloc(sizeof(*ring)) : NULL;
	uint32_t count = av_load(&consumers->count);

	if (!ring)
		return NULL;
	av_store(&ring->room,
		 av_load(&consumers->cq->record->capacity) - av_load(&consumers->cq->count));
	copy_consumer(&av_load(&consumers->array)[count],
		      &(struct consumer){.ring = ring, .member = member});
	av_release(&consumers->count, count + 1);
	return ring;
}

uint32_t av_consumer_open(struct av_cq *cq, av_member_id member)
{
	av_lock(&all_lock);
	av_lock(&cq->lock);
	struct av_consumers *consumers = consumers_of(cq);

	if (consumers)
		close_consumer(consumers, member);
	struct av_completion_ring *ring = consumers ? add_consumer(consumers, member) : NULL;

	av_unlock(&cq->lock);
	av_unlock(&all_lock);
	return av_arena_offset(ring);
}

void av_consumers_close(av_member_id member)
{
	av_lock(&all_lock);
	av_list_each(node, &all) {
		struct av_consumers *consumers = av_container(node, struct av_consumers, node);

		av_lock(&consumers->cq->lock);
		close_consumer(consumers, member);
		av_unlock(&consumers->cq->lock);
	}
	av_unlock(&all_lock);
}

/* The CQ's queues are gone, and each has waited out its senders. */
static void destroy(struct av_cq_source *source)
{
	struct av_consumers *consumers = av_container(source, struct av_consumers, source);
	struct av_cq *cq = consumers->cq;

	av_lock(&all_lock);
	av_list_remove(&consumers->node);
	av_unlock(&all_lock);
	for (uint32_t i = 0; i < av_load(&consumers->count); i++) {
		struct consumer *consumer = &av_load(&consumers->array)[i];
		struct av_peer *peer = av_peer_get(consumer->member);

		if (peer) {
			av_note_send(peer,
				     &(struct av_note){.kind = AV_NOTE_RING, .cq = cq->ibv.handle});
			av_peer_put(peer);
		}
		av_retire(av_load(&consumer->ring), sizeof(struct av_completion_ring));
	}
	for (unsigned i = 0; i < consumers->growths; i++)
		free(consumers->grown[i]);
	free(consumers);
}
