/*
 * The producer's end of a lane, which all of our QPs that send to that CQ share.
 *
 * While it has one user, that QP's lock is enough for an entry that carries no bytes. The user
 * publishes its hazard section and then reads `shared`; a second sets `shared` and then waits for
 * our sections. So the first takes the lock, or has finished before the second begins.
 */
#pragma once

#include "device/buffers.h"
#include "device/cq.h"
#include "link/local/lane.h"
#include "link/local/note.h"
#include "os/clock.h"

struct av_outlet {
	/* It is taken inside hazard sections, so its holder never waits. */
	AV_OWN_LINE struct av_lock lock;
	_Atomic uint32_t produced;
	uint32_t limit; /* entries up to here need no look at the consumer's counts */
	uint32_t bytes_produced, bytes_limit;
	struct av_lane *_Atomic lane; /* NULL until it is open */
	const struct av_cq_record *cq;
	bool wakeable, timestamps;
	_Atomic bool streaming, shared;
	_Atomic bool crowded;       /* the CQ may have overrun, and its owner has not been told */
	_Atomic uint32_t woken_for; /* the arming that we last answered */
	uint32_t crowded_at;
	/* The count of entries up to the last that carries bytes: now, and at the last check. */
	uint32_t carried, carried_before;
	bool checking;

	uint32_t cq_number;
	unsigned references;
	struct av_list node;
};

void av_outlets_after_fork(void);
/*
 * The outlet to the CQ at this offset, of which queue is a user. It may still be opening, or NULL.
 * Not inside a section.
 */
struct av_outlet *av_outlet_get(struct av_peer *peer, uint32_t cq_offset, uint32_t queue);
void av_outlet_put(struct av_outlet *outlet);
void av_outlet_on_lane(struct av_peer *peer, const struct av_note *note);
void av_outlets_free(struct av_peer *peer);

/* For a publisher: whether there is a place for one more entry, and for bytes up to that count. */
bool av_outlet_find_room(struct av_outlet *outlet, uint32_t bytes_produced);

/* Under the lock: has carried bytes placed soon, even if the consumer never polls. */
void av_outlet_start_checking(struct av_outlet *outlet);

/* Lets the next entry's line travel while the message is copied. */
AV_INLINE void av_outlet_prepare(struct av_outlet *outlet)
{
	av_prefetch_to_write(
		&av_load(&outlet->lane)->entries[av_load(&outlet->produced) % AV_LANE_ENTRIES]);
}

/* Not in a dialogue, where the consumer would have to wait to get these lines back. */
AV_INLINE void av_outlet_look_ahead(const struct av_outlet *outlet, struct av_lane *lane,
				    uint32_t produced)
{
	uint32_t free = outlet->limit - produced;

	av_store(&lane->produced, produced);
	if (free > 1)
		av_prefetch_to_write(&lane->entries[(produced + 1) % AV_LANE_ENTRIES]);
	if (free > AV_LANE_AHEAD)
		av_prefetch_to_write(&lane->entries[(produced + AV_LANE_AHEAD) % AV_LANE_ENTRIES]);
}

/*
 * Inside a section that names the queue. grh and payload are read if the entry carries them. False
 * without a cause if the lane is full. Afterwards, outside the section, call av_outlet_wake.
 */
AV_INLINE bool av_outlet_publish(struct av_outlet *outlet, const struct av_entry_head *head,
				 const void *grh, const struct av_buffers *payload,
				 struct av_cause *cause)
{
	struct av_lane *lane = av_load(&outlet->lane);
	bool locking = payload || atomic_load(&outlet->shared);

	if (locking)
		av_lock(&outlet->lock);
	uint32_t position = av_load(&outlet->produced), bytes_produced = outlet->bytes_produced;
	struct av_entry *entry = &lane->entries[position % AV_LANE_ENTRIES];
	char *bytes = payload ? av_lane_bytes(lane, entry, (uint32_t)av_entry_carried(head),
					      &bytes_produced)
			      : NULL;
	bool done = (likely(position != outlet->limit) &&
		     (!payload || (int32_t)(outlet->bytes_limit - bytes_produced) >= 0)) ||
		    av_outlet_find_room(outlet, bytes_produced);

	if (done && payload) {
		if (grh)
			memcpy(bytes, grh, AV_GRH_BYTES);
		done = av_buffers_read(payload, 0, bytes + (grh ? AV_GRH_BYTES : 0), head->length,
				       cause);
	}
	if (done && payload) {
		outlet->bytes_produced = bytes_produced;
		if (unlikely(!outlet->checking))
			av_outlet_start_checking(outlet);
		outlet->carried = position + 1;
	}
	if (likely(done)) {
		if (unlikely(outlet->timestamps))
			entry->timestamp = av_now();
		entry->head = *head;
		av_release(&entry->sequence, position + 1);
		av_store(&outlet->produced, position + 1);
		if (av_load(&outlet->streaming))
			av_outlet_look_ahead(outlet, lane, position + 1);
	}
	if (locking)
		av_unlock(&outlet->lock);
	return done;
}

void av_outlet_wake_slowly(struct av_outlet *outlet, struct av_peer *peer,
			   const struct av_entry_head *head);

/* Has the consumer's engine collect, if the CQ is armed for this entry or may have overrun. */
AV_INLINE void av_outlet_wake(struct av_outlet *outlet, struct av_peer *peer,
			      const struct av_entry_head *head)
{
	if (unlikely(outlet->wakeable || av_load(&outlet->crowded)))
		av_outlet_wake_slowly(outlet, peer, head);
}

/* How many of our entries the consumer has yet to take. */
static inline uint32_t av_outlet_backlog(struct av_outlet *outlet)
{
	uint32_t consumed = av_acquire(&av_load(&outlet->lane)->consumed);

	return av_load(&outlet->produced) - consumed;
}
