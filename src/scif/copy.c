/* Each step copies one run that is contiguous, and reached by one method, at both ends. */
#include "scif/copy.h"

#include <string.h>

#include "memory/access/reach.h"
#include "memory/access/remote_copy.h"
#include "memory/maps.h"
#include "os/clock.h"
#include "os/lock.h"

/* Pages are busy while they move. A window that stays so has nothing behind it. */
#define TIMEOUT_WITH_BUSY (10 * AV_SECOND)

enum progress {
	COPIED,
	AGAIN,
	FAULT,
	UNANSWERED
};

struct step {
	struct link *link;
	struct av_peer *target;
	uint32_t target_epoch, own_epoch;
	struct piece remote;
	char *local; /* NULL if that memory has gone */
	size_t length;
	bool writes, ordered;
};

/* What is read from memory that has gone. Writes to it vanish. */
static char zeros[4096];

/* Closing revokes after it has set the flag, so a section that began in time is waited for. */
static bool enter(const struct step *step, struct av_hazard *slot)
{
	if (!av_hazard_enter(slot, step->target, step->target_epoch, 0, step->remote.range_id))
		return false;
	if (atomic_load(&av_arena_header(av_arena)->epoch) == step->own_epoch &&
	    !link_is_broken(step->link))
		return true;
	av_hazard_leave(slot);
	return false;
}

static enum progress copy_directly(const struct step *step, const struct av_span *span)
{
	struct av_hazard *slot = av_hazard_slot();
	unsigned how = (step->writes ? AV_COPY_WRITE : 0) | (step->ordered ? AV_COPY_ORDERED : 0);
	enum av_copy_result result = AV_COPY_DONE;

	if (!enter(step, slot))
		return AGAIN;
	if (step->local || step->writes)
		result = av_span_copy(slot, step->target, span, step->remote.address,
				      step->local ? step->local : zeros, step->length, how);
	av_hazard_leave(slot);
	return result == AV_COPY_DONE ? COPIED : result == AV_COPY_FAULT ? FAULT : AGAIN;
}

/* Between our memory and a bounce buffer. */
static enum progress copy_here(const struct step *step, void *bytes)
{
	struct av_span span = {step->remote.address, step->remote.address + step->length, bytes,
			       AV_METHOD_MAPPED};

	return copy_directly(step, &span);
}

static enum progress ask_engine(const struct step *step, struct av_bounce_buffer *buffer,
				uint64_t give_up_at)
{
	/* A window that a transfer holds stays registered after a close, but the epoch rises. */
	struct av_copy_request request = {
		.kind = step->writes ? AV_REMOTE_WRITE : AV_REMOTE_READ,
		.range_id = step->remote.range_id,
		.guards = {{AV_GUARD_EPOCH, step->target_epoch}},
	};
	enum av_bounce_state state;
	unsigned round = 0;

	av_bounce_send(buffer, &request);
	while ((state = av_bounce_poll(buffer, NULL, 0)) == AV_BOUNCE_PENDING &&
	       !link_is_broken(step->link)) {
		if (av_now() > give_up_at && av_bounce_withdraw(buffer))
			return UNANSWERED;
		av_back_off(&round);
	}
	if (state == AV_BOUNCE_FAULT)
		return FAULT;
	return state == AV_BOUNCE_DONE ? COPIED : AGAIN;
}

static enum progress copy_by_engine(struct step *step, uint64_t give_up_at)
{
	struct av_bounce_buffer *buffer = av_bounce_get(step->target);

	if (!buffer)
		return AGAIN;
	step->length = AV_MIN(step->length, AV_BOUNCE_BYTES);

	void *bytes = av_bounce_add(buffer, step->remote.address, (uint32_t)step->length);
	enum progress progress = step->writes ? copy_here(step, bytes) : COPIED;

	if (progress == COPIED)
		progress = ask_engine(step, buffer, give_up_at);
	if (progress == COPIED && !step->writes)
		progress = copy_here(step, bytes);
	av_bounce_put(buffer);
	return progress;
}

/* The kernel may tear a signal, so it stores one only if the target's engine is silent. */
static enum progress store_word(struct step *step, const struct av_span *span)
{
	enum progress progress = copy_by_engine(step, av_now() + AV_TIMEOUT_FOR_WORD);

	return progress == UNANSWERED ? copy_directly(step, span) : progress;
}

/* Shortens the step to what one method serves. */
static struct av_span reach(struct step *step, struct av_peer *owner, const struct piece *piece)
{
	struct av_span span;

	av_reach(owner, piece->range_id, piece->address, &span);
	step->length = AV_MIN(step->length, AV_MIN(piece->length, span.end - piece->address));
	return span;
}

static enum progress find_local(struct step *step, const struct transfer *transfer, uint64_t at)
{
	struct piece local;

	if (transfer->memory) {
		step->local = transfer->memory + at;
		return COPIED;
	}
	if (!find_piece(&transfer->local, at, &local))
		return FAULT;

	struct av_span span = reach(step, av_self, &local);

	step->local = span.pointer ? span.pointer + (local.address - span.start) : NULL;
	if (span.method == AV_METHOD_VOID)
		step->length = AV_MIN(step->length, sizeof(zeros));
	if (span.method == AV_METHOD_COPY &&
	    !av_can_touch(av_range_at(step->local, step->length), !step->writes))
		return FAULT;
	return span.method == AV_METHOD_BUSY ? AGAIN : COPIED;
}

static enum progress copy_step(struct step *step, const struct transfer *transfer, uint64_t at)
{
	step->target_epoch = av_epoch(step->target);
	step->own_epoch = av_epoch(av_self);

	enum progress found = find_piece(&transfer->remote, at, &step->remote)
				      ? find_local(step, transfer, at)
				      : FAULT;

	if (found != COPIED)
		return found;

	struct av_span span = reach(step, step->target, &step->remote);

	if (span.method == AV_METHOD_BUSY)
		return AGAIN;
	if (span.method == AV_METHOD_MAPPED || span.method == AV_METHOD_VOID)
		return copy_directly(step, &span);
	av_count_unmapped(step->target, step->remote.range_id,
			  span.method == AV_METHOD_CMA ? step->length
						       : AV_MIN(step->length, AV_BOUNCE_BYTES));
	if (span.method != AV_METHOD_CMA)
		return copy_by_engine(step, AV_NEVER);
	return step->writes && step->ordered && step->length <= sizeof(uint64_t)
		       ? store_word(step, &span)
		       : copy_directly(step, &span);
}

int copy_part(struct link *link, const struct transfer *transfer, uint64_t from, uint64_t to)
{
	struct step step = {.link = link,
			    .target = transfer->direction == TO_SELF ? av_self : link->peer,
			    .writes = transfer->direction != FROM_PEER,
			    .ordered = transfer->ordered};
	uint64_t stuck_since = 0;
	unsigned round = 0;

	while (from < to) {
		step.length = AV_MIN(to - from, AV_SECTION_BYTES);

		enum progress progress = copy_step(&step, transfer, from);

		if (progress == COPIED) {
			from += step.length;
			stuck_since = round = 0;
			continue;
		}
		if (link_is_broken(link))
			return ECONNRESET;
		if (!stuck_since)
			stuck_since = av_now();
		if (progress == FAULT || av_now() - stuck_since > TIMEOUT_WITH_BUSY)
			return EFAULT;
		av_back_off(&round);
	}
	return 0;
}
