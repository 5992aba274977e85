/* The method that always works: the target's engine thread copies through a bounce buffer. */
#pragma once

#include "memory/access/copy.h"
#include "memory/access/hazard.h"
#include "os/clock.h"

#define AV_BOUNCE_BYTES (256U << 10)
#define AV_BOUNCE_PIECES 256
/* How long a word that must be whole waits for the engine, if CMA could store it too. */
#define AV_TIMEOUT_FOR_WORD (100 * AV_MILLISECOND)

/* A word of the target's arena that must still hold a value. Offset 0 guards nothing. */
struct av_guard {
	uint32_t offset, value;
};

/* In place of an offset. */
#define AV_GUARD_EPOCH 1

/* Its pieces are added to the bounce buffer, and are served in order. */
struct av_copy_request {
	enum {
		AV_REMOTE_WRITE, /* stores the final word of each piece last */
		AV_REMOTE_READ,
		AV_REMOTE_ATOMIC
	} kind;
	av_range_id range_id;
	struct av_guard guards[2]; /* they stand for the checks that the requester made */
	struct av_atomic atomic;   /* its old value comes back as a uint64_t in the piece's bytes */
	bool streaming;            /* the next request will follow at once */
};

enum av_bounce_state {
	AV_BOUNCE_PENDING,
	AV_BOUNCE_DONE,
	AV_BOUNCE_STALE, /* a guard or the range had changed, and nothing was done */
	AV_BOUNCE_FAULT, /* nothing is mapped at the first piece */
};

struct av_bounce_buffer;

/* One of a few buffers for each peer, with no pieces. NULL while all are in use. */
struct av_bounce_buffer *av_bounce_get(struct av_peer *target);
/* Adds a piece of the target's memory, and returns the place for its bytes; NULL if it is full. */
void *av_bounce_add(struct av_bounce_buffer *buffer, uint64_t address, uint32_t length);
void av_bounce_drop_last(struct av_bounce_buffer *buffer);
/* Of the first piece. */
void *av_bounce_bytes(struct av_bounce_buffer *buffer);
/* After AV_BOUNCE_DONE: how many pieces were served. The next one met a fault. */
uint32_t av_bounce_served(const struct av_bounce_buffer *buffer);

/* Outside a section. Never blocks. */
void av_bounce_send(struct av_bounce_buffer *buffer, const struct av_copy_request *request);

/*
 * Spins for a few microseconds at most. If it returns AV_BOUNCE_PENDING, answered(token) will run
 * on the engine thread when the answer comes. A target that dies never answers.
 */
enum av_bounce_state av_bounce_poll(struct av_bounce_buffer *buffer,
				    void (*answered)(uint32_t token), uint32_t token);
bool av_bounce_is_done(const struct av_bounce_buffer *buffer);

/* False if the target has begun. */
bool av_bounce_withdraw(struct av_bounce_buffer *buffer);

/* Also for a pending buffer, which is withdrawn if possible, and reused only when safe. */
void av_bounce_put(struct av_bounce_buffer *buffer);
