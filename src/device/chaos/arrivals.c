/*
 * The liberties of a responder on a wire. Its requester cannot take them, as it knows neither the
 * flags of a region nor the other atomics.
 */
#include <stdlib.h>

#include "device/chaos/state.h"

/* The requester's timeout is unknown, but has a floor. */
#define LONGEST_WITHOUT_ACK (8 * AV_MILLISECOND)
/* All that arrives for the process waits meanwhile. */
#define LONGEST_SPLIT (2 * AV_MILLISECOND)

void av_chaos_place_payload(struct av_qp *qp)
{
	struct av_kept_payload *kept = &qp->chaos->kept;
	struct av_cause cause;

	if (!kept->kind)
		return;
	kept->kind = AV_NO_LIBERTY;
	/* If the key has been revoked meanwhile, the bytes belong nowhere. */
	av_responder_place(qp, &kept->request, kept->offset, kept->bytes, kept->length, &cause);
	free(kept->bytes);
	kept->bytes = NULL;
}

bool av_chaos_withholds_ack(const struct av_qp *qp)
{
	return qp->chaos->kept.kind && qp->chaos->kept.kind != AV_EARLY_COMPLETION;
}

void av_kept_payload_expired(struct av_timer *timer)
{
	struct av_chaos_qp *chaos = av_container(timer, struct av_chaos_qp, kept.timer);
	struct av_qp *qp = chaos->qp;

	av_lock(&qp->lock);
	if (chaos->kept.kind && av_chaos_now() < chaos->kept.due) {
		av_timer_arm(timer, av_chaos_deadline(chaos->kept.due));
	} else if (av_state_receives(av_load(&qp->state)) && qp->link->transmit) {
		av_chaos_place_payload(qp);
		qp->link->transmit(qp); /* for the ACK */
	}
	av_unlock(&qp->lock);
}

static enum av_liberty choose(const struct av_chance *chance, bool relaxed, bool last,
			      struct av_choice *choice)
{
	if (relaxed && av_chaos_takes(AV_RELAXED, chance, choice))
		return AV_RELAXED;
	if (last && av_chaos_takes(AV_EARLY_COMPLETION, chance, choice))
		return AV_EARLY_COMPLETION;
	return av_chaos_takes(AV_UNORDERED_WRITE, chance, choice) ? AV_UNORDERED_WRITE
								  : AV_NO_LIBERTY;
}

/* The first or the last packet of a message is kept, or of an only packet the first cache line. */
uint32_t av_chaos_keep_payload(struct av_qp *qp, const struct av_request *request, uint32_t offset,
			       const void *from, uint32_t length)
{
	struct av_kept_payload *kept = &qp->chaos->kept;
	const struct av_key_entry *key = av_key_entry(av_arena, request->rkey);
	bool relaxed = key && key->relaxed, last = offset + length == request->length;
	struct av_choice choice;

	if (kept->kind == AV_UNORDERED_WRITE || (kept->kind == AV_RELAXED && relaxed))
		return 0;
	av_chaos_place_payload(qp);
	if (offset && !last)
		return 0;
	struct av_chance chance =
		av_chaos_chance(&qp->chaos->arrival_counts, NULL, "arriving-WRITE");
	enum av_liberty kind = choose(&chance, relaxed, last, &choice);

	if (!kind)
		return 0;
	if (kind != AV_EARLY_COMPLETION && last && !offset && choice.bits % 4)
		length = AV_MIN(length,
				AV_CACHE_LINE - (uint32_t)(request->address % AV_CACHE_LINE));
	if (!(kept->bytes = malloc(length)))
		return 0;
	memcpy(kept->bytes, from, length);
	kept->kind = kind;
	kept->request = *request;
	kept->offset = offset;
	kept->length = length;
	kept->due = av_chaos_now() + AV_MIN(choice.hold, LONGEST_WITHOUT_ACK);
	av_timer_arm(&kept->timer, av_chaos_deadline(kept->due));
	return length;
}

static bool apply(const struct av_buffers *word, const struct av_atomic *atomic,
		  uint64_t *old_value, struct av_cause *cause)
{
	struct av_hazard *slot = av_hazard_slot();

	av_hazard_enter_own(slot);
	bool done = av_buffers_atomic(word, atomic, old_value, cause);

	av_hazard_leave(slot);
	return done;
}

bool av_chaos_atomic(struct av_qp *qp, const struct av_buffers *word,
		     const struct av_atomic *atomic, uint64_t *old_value, struct av_cause *cause)
{
	struct av_chance chance =
		av_chaos_chance(&qp->chaos->arrival_counts, NULL, "arriving-atomic");
	struct av_split_atomic split;
	struct av_choice choice;
	bool done;

	if (!av_chaos_takes(AV_SPLIT_ATOMIC, &chance, &choice) ||
	    !av_split_begin(&split, qp->port->id, atomic)) {
		av_atomic_begins(qp->port->id);
		done = apply(word, atomic, old_value, cause);
		av_atomic_ends(qp->port->id);
		return done;
	}
	done = apply(word, &split.next, old_value, cause);
	av_chaos_sleep(AV_MIN(choice.hold, LONGEST_SPLIT));
	while (done && !av_split_continue(&split, *old_value))
		done = apply(word, &split.next, old_value, cause);
	av_split_end(&split);
	*old_value = split.result;
	return done;
}
