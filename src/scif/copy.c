/* Each step copies one run that is contiguous, and reached in one way, at both ends. */
#include "scif/copy.h"

#include <string.h>

#include "memory/access/reach.h"
#include "memory/access/remote_copy.h"
#include "os/clock.h"
#include "os/lock.h"
#include "os/summary.h"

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

/* other is NULL for memory that has gone: writes to it vanish, and reads give zeros. */
static enum progress copy_mapped(const struct step *step, char *other)
{
	struct av_hazard *slot = av_hazard_slot();
	char *to = step->writes ? other : step->local;
	const char *from = step->writes ? step->local : other;

	if (!enter(step, slot))
		return AGAIN;
	if (to && !from)
		memset(to, 0, step->length);
	else if (to && step->ordered)
		av_copy_ordered(to, from, step->length);
	else if (to)
		av_copy(to, from, step->length);
	return av_hazard_leave(slot) ? COPIED : AGAIN;
}

static enum progress copy_attached(const struct step *step)
{
	struct av_hazard *slot = av_hazard_slot();

	if (!enter(step, slot))
		return AGAIN;

	enum av_cma_result result = step->writes
					    ? av_cma_write(slot, step->target, step->remote.address,
							   step->local, step->length, step->ordered)
					    : av_cma_read(slot, step->target, step->remote.address,
							  step->local, step->length);

	if (!av_hazard_leave(slot) || result == AV_CMA_AGAIN)
		return AGAIN;
	return result == AV_CMA_DONE ? COPIED : FAULT;
}

static enum progress run_errand(const struct step *step, struct av_bounce_buffer *parcel,
				uint64_t give_up_at)
{
	struct av_copy_request errand = {.kind = step->writes ? AV_REMOTE_WRITE_ORDERED
							      : AV_REMOTE_READ,
					 .range_id = step->remote.range_id,
					 .length = (uint32_t)step->length,
					 .address = step->remote.address};
	enum av_bounce_state state;
	unsigned round = 0;

	av_bounce_send(parcel, &errand);
	while ((state = av_bounce_poll(parcel, NULL, 0)) == AV_BOUNCE_PENDING &&
	       !link_is_broken(step->link)) {
		if (av_now() > give_up_at && av_bounce_withdraw(parcel))
			return UNANSWERED;
		av_back_off(&round);
	}
	if (state == AV_BOUNCE_FAULT)
		return FAULT;
	return state == AV_BOUNCE_DONE ? COPIED : AGAIN;
}

static enum progress copy_by_courier(struct step *step, uint64_t give_up_at)
{
	struct av_bounce_buffer *parcel = av_bounce_get(step->target);
	enum progress progress = parcel ? COPIED : AGAIN;

	step->length = AV_MIN(step->length, AV_BOUNCE_BYTES);
	if (progress == COPIED && step->writes)
		progress = copy_mapped(step, av_bounce_bytes(parcel));
	if (progress == COPIED)
		progress = run_errand(step, parcel, give_up_at);
	if (progress == COPIED && !step->writes)
		progress = copy_mapped(step, av_bounce_bytes(parcel));
	if (parcel)
		av_bounce_put(parcel);
	return progress;
}

/* The kernel may tear a signal, so it stores one only if the target's engine is silent. */
static enum progress store_word(struct step *step)
{
	enum progress progress = copy_by_courier(step, av_now() + AV_TIMEOUT_FOR_WORD);

	return progress == UNANSWERED ? copy_attached(step) : progress;
}

/* Shortens the step to what one way serves. *pointer is NULL unless the memory is mapped. */
static enum av_access_method reach(struct step *step, struct av_peer *owner,
				   const struct piece *piece, char **pointer)
{
	struct av_span span;

	av_reach(owner, piece->range_id, piece->address, &span);
	*pointer = span.method == AV_METHOD_MAPPED ? span.pointer + (piece->address - span.start)
						   : NULL;
	step->length = AV_MIN(step->length, AV_MIN(piece->length, span.end - piece->address));
	return span.method;
}

static enum progress copy_step(struct step *step, const struct transfer *transfer, uint64_t at)
{
	struct piece local;
	char *remote;

	step->target_epoch = av_epoch(step->target);
	step->own_epoch = av_epoch(av_self);
	if (!find_piece(&transfer->remote, at, &step->remote))
		return FAULT;
	if (transfer->memory)
		step->local = transfer->memory + at;
	else if (!find_piece(&transfer->local, at, &local))
		return FAULT;
	else if (reach(step, av_self, &local, &step->local) == AV_METHOD_BUSY)
		return AGAIN;

	enum av_access_method method = reach(step, step->target, &step->remote, &remote);

	if (method == AV_METHOD_BUSY)
		return AGAIN;
	if (method == AV_METHOD_MAPPED || method == AV_METHOD_VOID)
		return copy_mapped(step, remote);
	av_sum(AV_SUM_UNMAPPED_BYTES,
	       method == AV_METHOD_CMA ? step->length : AV_MIN(step->length, AV_BOUNCE_BYTES));
	if (method != AV_METHOD_CMA || !step->local)
		return copy_by_courier(step, AV_NEVER);
	return step->writes && step->ordered && step->length <= sizeof(uint64_t)
		       ? store_word(step)
		       : copy_attached(step);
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
