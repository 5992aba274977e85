/*
 * Bounce buffers live in the requester's arena. One word says whose turn it is:
 *
 *   requester: fill; SENT; message          target: SENT -> TAKEN; work; -> an answer
 *
 * The requester may withdraw a buffer (SENT -> IDLE), or add WAITING to ask for a message with the
 * answer. Each step is one atomic on that word, so exactly one side wins each race. The word also
 * counts the buffer's uses, so that the message for a withdrawn request cannot start a later one.
 */
#include "memory/access/remote_copy.h"

#include "memory/access/notes.h"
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

struct piece {
	uint64_t address;
	uint32_t length;
	uint32_t offset; /* in the buffer's bytes */
};

struct av_bounce_head {
	_Atomic uint32_t turn;
	uint32_t count, served;
	struct av_copy_request request;
	struct piece pieces[AV_BOUNCE_PIECES];
	AV_OWN_LINE char bytes[AV_BOUNCE_BYTES];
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
	av_lock(&memory->buffers_lock);
	for (size_t i = 0; i < AV_BOUNCE_BUFFERS_PER_PEER && !found; i++) {
		struct av_bounce_buffer *buffer = &memory->buffers[i];

		if (!buffer->head)
			buffer->head = av_arena_alloc(sizeof(*buffer->head));
		if (buffer->held || !buffer->head || is_pending(av_acquire(&buffer->head->turn)))
			continue;
		buffer->held = true;
		buffer->target = target;
		buffer->head->count = 0;
		found = buffer;
	}
	av_unlock(&memory->buffers_lock);
	return found;
}

void *av_bounce_add(struct av_bounce_buffer *buffer, uint64_t address, uint32_t length)
{
	struct av_bounce_head *head = buffer->head;
	const struct piece *last = head->count ? &head->pieces[head->count - 1] : NULL;
	uint32_t offset = last ? (uint32_t)av_align_up(last->offset + last->length, 8) : 0;

	if (head->count >= AV_BOUNCE_PIECES || !av_within(offset, length, 0, AV_BOUNCE_BYTES))
		return NULL;
	head->pieces[head->count++] = (struct piece){address, length, offset};
	return head->bytes + offset;
}

void av_bounce_drop_last(struct av_bounce_buffer *buffer)
{
	buffer->head->count--;
}

uint32_t av_bounce_served(const struct av_bounce_buffer *buffer)
{
	return AV_MIN(buffer->head->served, buffer->head->count);
}

void *av_bounce_bytes(struct av_bounce_buffer *buffer)
{
	return buffer->head->bytes;
}

void av_bounce_send(struct av_bounce_buffer *buffer, const struct av_copy_request *request)
{
	struct av_bounce_head *head = buffer->head;
	struct av_memory_note note = {.buffer = av_arena_offset(head),
				      .use = use_of(av_load(&head->turn)) + ONE_USE};

	head->request = *request;
	av_release(&head->turn, note.use | SENT);
	av_send_memory_note(buffer->target, note, -1);
}

static void set_callback(struct av_bounce_buffer *buffer, void (*answered)(uint32_t token),
			 uint32_t token, bool held)
{
	struct av_peer_memory *memory = av_peer_memory_if_any(buffer->target);

	av_lock(&memory->buffers_lock);
	buffer->answered = answered;
	buffer->token = token;
	buffer->held = held;
	av_unlock(&memory->buffers_lock);
}

enum av_bounce_state av_bounce_poll(struct av_bounce_buffer *buffer,
				    void (*answered)(uint32_t token), uint32_t token)
{
	_Atomic uint32_t *word = &buffer->head->turn;
	uint32_t turn = av_acquire(word);

	if (is_pending(turn) && !(turn & WAITING) &&
	    (!av_on_engine_thread() || buffer->head->request.streaming))
		for (uint64_t end = av_now() + SPIN_TIME; is_pending(turn) && av_now() < end;)
			turn = av_acquire(word);
	if (is_pending(turn)) {
		set_callback(buffer, answered, token, true);
		turn = atomic_fetch_or(word, WAITING);
	}
	if (is_pending(turn))
		return AV_BOUNCE_PENDING;
	turn &= PHASE;
	return turn == AV_BOUNCE_DONE || turn == AV_BOUNCE_STALE ? turn : AV_BOUNCE_FAULT;
}

bool av_bounce_is_done(const struct av_bounce_buffer *buffer)
{
	return (av_acquire(&buffer->head->turn) & PHASE) == AV_BOUNCE_DONE;
}

bool av_bounce_withdraw(struct av_bounce_buffer *buffer)
{
	return advance(buffer->head, use_of(av_load(&buffer->head->turn)), SENT, IDLE);
}

void av_bounce_put(struct av_bounce_buffer *buffer)
{
	av_bounce_withdraw(buffer);
	set_callback(buffer, NULL, 0, false);
}

static bool guard_holds(struct av_guard guard)
{
	if (!guard.offset)
		return true;
	if (guard.offset == AV_GUARD_EPOCH)
		return atomic_load(&av_arena_header(av_arena)->epoch) == guard.value;
	return guard.offset % sizeof(uint32_t) == 0 &&
	       atomic_load((_Atomic uint32_t *)(av_arena + guard.offset)) == guard.value;
}

static bool is_allowed(const struct av_copy_request *request)
{
	return request->range_id < AV_MAX_RANGES &&
	       atomic_load(&av_own_table->ranges[request->range_id].flags) & AV_RANGE_LIVE &&
	       guard_holds(request->guards[0]) && guard_holds(request->guards[1]);
}

/* *touchable holds the pages that the kernel has vouched for, which a stream keeps to. */
static bool serve_piece(const struct av_copy_request *request, struct piece piece, char *bytes,
			struct av_range *touchable)
{
	struct av_range registered = av_entry_range(&av_own_table->ranges[request->range_id]);
	unsigned how = request->kind == AV_REMOTE_READ ? 0 : AV_OWN_WRITE;
	uint64_t old = 0;

	if (!av_within(piece.offset, piece.length, 0, AV_BOUNCE_BYTES) ||
	    !av_within(piece.address, piece.length, registered.start, av_range_length(registered)))
		return false;
	if (request->kind == AV_REMOTE_ATOMIC) {
		bool done = (piece.length == 4 || piece.length == 8) &&
			    piece.length == request->atomic.size &&
			    !(piece.address % piece.length) &&
			    av_own_atomic(request->range_id, piece.address, &request->atomic, &old);

		memcpy(bytes, &old, sizeof(old));
		return done;
	}
	if (!av_within(piece.address, piece.length, touchable->start,
		       av_range_length(*touchable))) {
		how |= AV_OWN_WARY;
		*touchable = av_pages_touched(av_range_at(av_pointer(piece.address), piece.length));
	}
	return av_own_access(request->range_id, piece.address, bytes + piece.offset, piece.length,
			     how);
}

static enum av_bounce_state perform(const struct av_copy_request *request,
				    struct av_bounce_head *head)
{
	uint32_t count = head->count, served = 0;
	struct av_range touchable = {0};

	atomic_signal_fence(memory_order_acquire); /* checks go by the copies */
	if (!is_allowed(request) || count > AV_BOUNCE_PIECES)
		return AV_BOUNCE_STALE;
	while (served < count &&
	       serve_piece(request, head->pieces[served], head->bytes, &touchable))
		served++;
	head->served = served;
	return served ? AV_BOUNCE_DONE : AV_BOUNCE_FAULT;
}

/*
 * Waking an engine costs more than most requests, so ours stays awake during a stream. A request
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

void av_serve_copy(struct av_peer *from, struct av_memory_note note)
{
	struct av_bounce_head *head = av_arena_at(from->arena, note.buffer, sizeof(*head));

	if (!head || !advance(head, note.use, SENT, TAKEN))
		return;

	struct av_hazard *slot = av_hazard_slot();
	struct av_copy_request request = head->request;

	av_hazard_enter_own(slot);

	/* Inside the section, so that whoever sees a later revocation sees the answer too. */
	bool waiting = advance(head, note.use, TAKEN, perform(&request, head)) & WAITING;

	av_hazard_leave(slot);
	expect_next(request.streaming);
	note.kind = AV_MEMORY_ANSWER;
	if (waiting)
		av_send_memory_note(from, note, -1);
}

void av_take_copy_answer(struct av_peer *from, struct av_memory_note note)
{
	struct av_peer_memory *memory = av_peer_memory_if_any(from);
	struct av_bounce_buffer copy = {0};

	if (!memory)
		return;
	av_lock(&memory->buffers_lock);
	for (size_t i = 0; i < AV_BOUNCE_BUFFERS_PER_PEER; i++)
		if (av_arena_offset(memory->buffers[i].head) == note.buffer)
			copy = memory->buffers[i];
	av_unlock(&memory->buffers_lock);
	if (copy.answered)
		copy.answered(copy.token);
}

void av_free_bounce_buffers(struct av_peer *peer)
{
	struct av_peer_memory *memory = av_peer_memory_if_any(peer);

	for (size_t i = 0; i < AV_BOUNCE_BUFFERS_PER_PEER; i++)
		if (memory->buffers[i].head)
			av_arena_free(memory->buffers[i].head, sizeof(struct av_bounce_head));
}
