/*
 * The producer's end of a ring, which all of our QPs that send to that CQ share.
 *
 * While it has one user, that QP's lock is enough for an entry that carries no bytes. The user
 * publishes its hazard section and then reads `shared`; a second sets `shared` and then waits for
 * our sections. So the first takes the lock, or has finished before the second begins.
 */
#pragma once

#include "device/buffers.h"
#include "device/cq.h"
#include "link/local/completion_ring.h"
#include "link/local/note.h"
#include "os/clock.h"

struct av_producer {
	/* It is taken inside hazard sections, so its holder never waits. */
	AV_OWN_LINE struct av_lock lock;
	_Atomic uint32_t produced;
	uint32_t limit; /* entries up to here need no look at the consumer's counts */
	uint32_t bytes_produced, bytes_limit;
	struct av_completion_ring *_Atomic ring; /* NULL until it is open */
	struct av_cq_record *cq;
	bool wakeable, timestamps;
	_Atomic bool streaming, shared;
	_Atomic bool crowded; /* the CQ may have overrun, and its owner has not been told */
	uint32_t crowded_at;
	/* The count of entries up to the last that carries bytes: now, and at the last check. */
	uint32_t carried, carried_before;
	bool checking;

	struct av_wakeup wakeup;    /* the CQ's channel */
	_Atomic bool wakeup_wanted; /* we have asked for it */
	_Atomic uint32_t signals_owed;
	_Atomic uint64_t answered;     /* the arming word that we last acted on, or stored */
	_Atomic uint64_t others_fired; /* the word of another's firing, behind which we have sent */

	uint32_t cq_number;
	unsigned references;
	struct av_list node;
};

void av_producers_after_fork(void);
/*
 * The producer to the CQ at this offset, of which queue is a user. It may still be opening, or
 * NULL. Not inside a section.
 */
struct av_producer *av_producer_get(struct av_peer *peer, uint32_t cq_offset, uint32_t queue);
void av_producer_put(struct av_producer *producer);
void av_producer_on_ring(struct av_peer *peer, const struct av_note *note);
void av_producer_on_channel(struct av_peer *peer, const struct av_note *note, int fd);
void av_producers_free(struct av_peer *peer);

/* For a publisher: whether there is a place for one more entry, and for bytes up to that count. */
bool av_producer_find_room(struct av_producer *producer, uint32_t bytes_produced);

/* Under the lock: has carried bytes placed soon, even if the consumer never polls. */
void av_producer_start_checking(struct av_producer *producer);

/* Inside the section, which keeps the CQ's record: fires the CQ for this entry, if we may. */
void av_producer_fire(struct av_producer *producer, uint8_t flags, uint32_t position);

/* Prefetches the next entry, so that its cache miss overlaps the copy. */
AV_INLINE void av_producer_prepare(struct av_producer *producer)
{
	av_prefetch_to_write(
		&av_load(&producer->ring)->entries[av_load(&producer->produced) % AV_RING_ENTRIES]);
}

/* Only for a stream: in a ping-pong the consumer would wait to get these lines back. */
AV_INLINE void av_producer_look_ahead(const struct av_producer *producer,
				      struct av_completion_ring *ring, uint32_t produced)
{
	uint32_t free = producer->limit - produced;

	av_store(&ring->produced, produced);
	if (free > 1)
		av_prefetch_to_write(&ring->entries[(produced + 1) % AV_RING_ENTRIES]);
	if (free > AV_RING_AHEAD)
		av_prefetch_to_write(&ring->entries[(produced + AV_RING_AHEAD) % AV_RING_ENTRIES]);
}

/*
 * Inside a section that names the queue. grh and payload are read if the entry carries them. False
 * without a cause if the ring is full. Afterwards, outside the section, call av_producer_wake.
 */
AV_INLINE bool av_producer_publish(struct av_producer *producer, const struct av_entry_head *head,
				   const void *grh, const struct av_buffers *payload,
				   struct av_cause *cause)
{
	struct av_completion_ring *ring = av_load(&producer->ring);
	bool locking = payload || atomic_load(&producer->shared);

	if (locking)
		av_lock(&producer->lock);
	uint32_t position = av_load(&producer->produced), bytes_produced = producer->bytes_produced;
	struct av_entry *entry = &ring->entries[position % AV_RING_ENTRIES];
	char *bytes =
		payload ? av_completion_ring_bytes(ring, entry, (uint32_t)av_entry_carried(head),
						   &bytes_produced)
			: NULL;
	bool done = (likely(position != producer->limit) &&
		     (!payload || (int32_t)(producer->bytes_limit - bytes_produced) >= 0)) ||
		    av_producer_find_room(producer, bytes_produced);

	if (done && payload) {
		if (grh)
			memcpy(bytes, grh, AV_GRH_BYTES);
		done = av_buffers_read(payload, 0, bytes + (grh ? AV_GRH_BYTES : 0), head->length,
				       cause);
	}
	if (done && payload) {
		producer->bytes_produced = bytes_produced;
		if (unlikely(!producer->checking))
			av_producer_start_checking(producer);
		producer->carried = position + 1;
	}
	if (likely(done)) {
		if (unlikely(producer->timestamps))
			entry->timestamp = av_now();
		entry->head = *head;
		av_release(&entry->sequence, position + 1);
		av_store(&producer->produced, position + 1);
		if (av_load(&producer->streaming))
			av_producer_look_ahead(producer, ring, position + 1);
	}
	if (locking)
		av_unlock(&producer->lock);
	if (unlikely(producer->wakeable) && done)
		av_producer_fire(producer, head->flags, position);
	return done;
}

void av_producer_wake_slowly(struct av_producer *producer, struct av_peer *peer,
			     const struct av_entry_head *head);

/* Signals the channel of a CQ that we have fired, or else has its engine collect if need be. */
AV_INLINE void av_producer_wake(struct av_producer *producer, struct av_peer *peer,
				const struct av_entry_head *head)
{
	if (unlikely(producer->wakeable || av_load(&producer->crowded)))
		av_producer_wake_slowly(producer, peer, head);
}

/* How many of our entries the consumer has yet to take. */
static inline uint32_t av_producer_backlog(struct av_producer *producer)
{
	uint32_t consumed = av_acquire(&av_load(&producer->ring)->consumed);

	return av_load(&producer->produced) - consumed;
}
