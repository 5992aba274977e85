/*
 * Parcels live in the requester's arena. One word says whose turn it is:
 *
 *   requester: fill; SENT; message          target: SENT -> TAKEN; work; -> an answer
 *
 * The requester may withdraw a parcel (SENT -> IDLE), or add WAITING to ask for a message with the
 * answer. Each step is one atomic on that word, so exactly one side wins each race. The word also
 * counts the parcel's uses, so that the message for a withdrawn errand cannot start a later one.
 */
#include "memory/access/remote_copy.h"

#include <stdlib.h>

#include "memory/access/own.h"
#include "memory/access/views.h"
#include "os/clock.h"
#include "os/engine.h"

#define SPIN_TIME (5 * AV_MICROSECOND)
#define STREAM_GAP (50 * AV_MICROSECOND)
#define REST_AFTER_MISS (2 * AV_MILLISECOND)

/* The answers are those of enum av_bounce_state. */
enum {
	IDLE = AV_BOUNCE_PENDING,
	SENT = AV_BOUNCE_FAULT + 1,
	TAKEN,
	PHASE = 0x0f,
	WAITING = 0x10,
	ONE_USE = 0x20,
};

struct av_bounce_head {
	_Atomic uint32_t turn;
	struct av_copy_request errand;
	AV_OWN_LINE char bytes[AV_BOUNCE_BYTES];
};

struct note {
	uint32_t is_answer;
	uint32_t parcel; /* its offset in the requester's arena */
	uint32_t use;
};

static uint32_t use_of(uint32_t turn)
{
	return turn & -(uint32_t)ONE_USE;
}

static bool is_pending(uint32_t turn)
{
	return (turn & PHASE) == SENT || (turn & PHASE) == TAKEN;
}

/* Moves from one phase to another within a use. Returns the turn as it was, or 0 on failure. */
static uint32_t advance(struct av_bounce_head *head, uint32_t use, uint32_t from, uint32_t to)
{
	uint32_t turn = use | from;

	if (atomic_compare_exchange_strong(&head->turn, &turn, use | to))
		return turn;
	turn = use | from | WAITING;
	return atomic_compare_exchange_strong(&head->turn, &turn, use | to | WAITING) ? turn : 0;
}

struct av_bounce_buffer *av_bounce_get(struct av_peer *target)
{
	struct av_peer_memory *memory = av_peer_memory(target);
	struct av_bounce_buffer *found = NULL;

	if (!memory)
		return NULL;
	av_lock(&memory->parcels_lock);
	for (size_t i = 0; i < AV_BOUNCE_BUFFERS_PER_PEER && !found; i++) {
		struct av_bounce_buffer *parcel = &memory->parcels[i];

		if (!parcel->head)
			parcel->head = av_arena_alloc(sizeof(*parcel->head));
		if (parcel->held || !parcel->head || is_pending(av_acquire(&parcel->head->turn)))
			continue;
		parcel->held = true;
		parcel->target = target;
		found = parcel;
	}
	av_unlock(&memory->parcels_lock);
	return found;
}

void *av_bounce_bytes(struct av_bounce_buffer *parcel)
{
	return parcel->head->bytes;
}

void av_bounce_send(struct av_bounce_buffer *parcel, const struct av_copy_request *errand)
{
	struct av_bounce_head *head = parcel->head;
	struct note note = {.parcel = av_arena_offset(head),
			    .use = use_of(av_load(&head->turn)) + ONE_USE};

	head->errand = *errand;
	av_release(&head->turn, note.use | SENT);
	av_peer_send(parcel->target, AV_SERVICE_MEMORY, &note, sizeof(note), -1);
}

static void set_callback(struct av_bounce_buffer *parcel, void (*answered)(uint32_t token),
			 uint32_t token, bool held)
{
	struct av_peer_memory *memory = av_peer_memory_if_any(parcel->target);

	av_lock(&memory->parcels_lock);
	parcel->answered = answered;
	parcel->token = token;
	parcel->held = held;
	av_unlock(&memory->parcels_lock);
}

enum av_bounce_state av_bounce_poll(struct av_bounce_buffer *parcel,
				    void (*answered)(uint32_t token), uint32_t token)
{
	_Atomic uint32_t *word = &parcel->head->turn;
	uint32_t turn = av_acquire(word);

	if (is_pending(turn) && !(turn & WAITING) &&
	    (!av_on_engine_thread() || parcel->head->errand.streaming))
		for (uint64_t end = av_now() + SPIN_TIME; is_pending(turn) && av_now() < end;)
			turn = av_acquire(word);
	if (is_pending(turn)) {
		set_callback(parcel, answered, token, true);
		turn = atomic_fetch_or(word, WAITING);
	}
	if (is_pending(turn))
		return AV_BOUNCE_PENDING;
	turn &= PHASE;
	return turn == AV_BOUNCE_DONE || turn == AV_BOUNCE_STALE ? turn : AV_BOUNCE_FAULT;
}

bool av_bounce_withdraw(struct av_bounce_buffer *parcel)
{
	return advance(parcel->head, use_of(av_load(&parcel->head->turn)), SENT, IDLE);
}

void av_bounce_put(struct av_bounce_buffer *parcel)
{
	av_bounce_withdraw(parcel);
	set_callback(parcel, NULL, 0, false);
}

static bool guard_holds(struct av_guard guard)
{
	if (!guard.offset)
		return true;
	return guard.offset % sizeof(uint32_t) == 0 &&
	       atomic_load((_Atomic uint32_t *)(av_arena + guard.offset)) == guard.value;
}

static bool is_allowed(const struct av_copy_request *errand, uint64_t length)
{
	if (errand->range_id >= AV_MAX_RANGES || length > AV_BOUNCE_BYTES)
		return false;

	const struct av_range_entry *entry = &av_own_table->pins[errand->range_id];
	unsigned flags = atomic_load(&entry->flags);
	struct av_range range = av_entry_range(entry);

	return flags & AV_RANGE_LIVE && errand->address >= range.start &&
	       errand->address <= range.end && length <= range.end - errand->address &&
	       guard_holds(errand->guards[0]) && guard_holds(errand->guards[1]);
}

static enum av_bounce_state perform(const struct av_copy_request *errand, char *bytes)
{
	bool atomic = errand->kind == AV_REMOTE_ATOMIC;
	uint64_t length = atomic ? errand->atomic.size : errand->length;
	unsigned how = AV_OWN_WARY | (errand->kind == AV_REMOTE_READ ? 0 : AV_OWN_WRITE);
	uint64_t old = 0;
	bool done;

	if (!is_allowed(errand, length))
		return AV_BOUNCE_STALE;
	if (atomic) {
		done = (length == 4 || length == 8) && errand->address % length == 0 &&
		       av_own_atomic(errand->range_id, errand->address, &errand->atomic, &old);
		memcpy(bytes, &old, sizeof(old));
	} else {
		done = av_own_access(errand->range_id, errand->address, bytes, length, how);
	}
	return done ? AV_BOUNCE_DONE : AV_BOUNCE_FAULT;
}

/*
 * Waking an engine costs more than most errands, so ours stays awake during a stream. An errand
 * that comes late suggests that it only kept the requester off the CPU, and it sleeps for a while.
 */
static void expect_next(bool streaming)
{
	static AV_THREAD_LOCAL uint64_t until, rest_until;
	uint64_t now = av_now();

	if (until && now > until + STREAM_GAP / 2)
		rest_until = now + REST_AFTER_MISS;
	until = streaming && now > rest_until ? now + STREAM_GAP : 0;
	av_engine_stay_awake(until);
}

static void serve(struct av_peer *from, struct note note)
{
	struct av_bounce_head *head = av_arena_at(from->arena, note.parcel, sizeof(*head));

	if (!head || !advance(head, note.use, SENT, TAKEN))
		return;

	struct av_hazard *slot = av_hazard_slot();
	struct av_copy_request errand = head->errand;

	av_hazard_enter_own(slot);

	enum av_bounce_state answer = perform(&errand, head->bytes);

	av_hazard_leave(slot);
	expect_next(errand.streaming);
	note.is_answer = true;
	if (advance(head, note.use, TAKEN, answer) & WAITING)
		av_peer_send(from, AV_SERVICE_MEMORY, &note, sizeof(note), -1);
}

static void take_answer(struct av_peer *from, struct note note)
{
	struct av_peer_memory *memory = av_peer_memory_if_any(from);
	struct av_bounce_buffer copy = {0};

	if (!memory)
		return;
	av_lock(&memory->parcels_lock);
	for (size_t i = 0; i < AV_BOUNCE_BUFFERS_PER_PEER; i++)
		if (av_arena_offset(memory->parcels[i].head) == note.parcel)
			copy = memory->parcels[i];
	av_unlock(&memory->parcels_lock);
	if (copy.answered)
		copy.answered(copy.token);
}

static void on_message(struct av_peer *from, const void *data, size_t length, int fd)
{
	const struct note *note = data;

	if (fd >= 0)
		close(fd);
	if (length != sizeof(*note) || !av_own_table)
		return;
	if (note->is_answer)
		take_answer(from, *note);
	else
		serve(from, *note);
}

static void forget(struct av_peer *peer)
{
	struct av_peer_memory *memory = av_peer_memory_if_any(peer);

	if (!memory)
		return;
	av_drop_views(memory);
	for (size_t i = 0; i < AV_BOUNCE_BUFFERS_PER_PEER; i++)
		if (memory->parcels[i].head)
			av_arena_free(memory->parcels[i].head, sizeof(struct av_bounce_head));
	free(memory);
}

void av_serve_memory(void)
{
	static const struct av_service_ops ops = {.message = on_message, .forget = forget};

	av_peer_serve(AV_SERVICE_MEMORY, &ops);
}
