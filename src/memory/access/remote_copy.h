/* The way that always works: the target's engine thread copies through a shared buffer. */
#pragma once

#include "memory/access/copy.h"
#include "memory/access/hazard.h"
#include "os/clock.h"

#define AV_BOUNCE_BYTES (256U << 10)
/* How long a word that must be whole waits for the engine, if the attach way could store it too. */
#define AV_TIMEOUT_FOR_WORD (100 * AV_MILLISECOND)

/* A word of the target's arena that must still hold a value. Offset 0 guards nothing. */
struct av_guard {
	uint32_t offset, value;
};

struct av_copy_request {
	enum {
		AV_REMOTE_WRITE,
		AV_REMOTE_WRITE_ORDERED,
		AV_REMOTE_READ,
		AV_REMOTE_ATOMIC
	} kind;
	uint32_t channel;
	av_range_id range_id;
	uint32_t length;
	uint64_t address;
	struct av_guard guards[2]; /* they stand for the checks that the requester made */
	struct av_atomic atomic; /* its old value comes back as a uint64_t in the parcel's bytes */
	bool streaming;          /* the next errand will follow at once */
};

enum av_bounce_state {
	AV_BOUNCE_PENDING,
	AV_BOUNCE_DONE,
	AV_BOUNCE_STALE, /* a guard or the pin had changed, and nothing was done */
	AV_BOUNCE_FAULT, /* nothing is mapped there */
};

struct av_bounce_buffer;

/* Part of av_memory_start. */
void av_serve_memory(void);

/* One of a few buffers for each peer. NULL while all are in use. */
struct av_bounce_buffer *av_bounce_get(struct av_peer *target);
void *av_bounce_bytes(struct av_bounce_buffer *parcel);

/* Outside a section. Never blocks. */
void av_bounce_send(struct av_bounce_buffer *parcel, const struct av_copy_request *errand);

/*
 * Spins for a few microseconds at most. If it returns AV_BOUNCE_PENDING, answered(token) will run
 * on the engine thread when the answer comes. A target that dies never answers.
 */
enum av_bounce_state av_bounce_poll(struct av_bounce_buffer *parcel,
				    void (*answered)(uint32_t token), uint32_t token);

/* False if the target has begun. */
bool av_bounce_withdraw(struct av_bounce_buffer *parcel);

/* Also for a pending parcel, which is withdrawn if possible, and reused only when safe. */
void av_bounce_put(struct av_bounce_buffer *parcel);
