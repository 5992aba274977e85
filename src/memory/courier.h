/* The way that always works: the target's engine thread copies through a shared buffer. */
#pragma once

#include "memory/copy.h"
#include "memory/hazard.h"
#include "os/clock.h"

#define AV_PARCEL_BYTES (256U << 10)
/* How long a word that must be whole waits for the engine, if the attach way could store it too. */
#define AV_PATIENCE_FOR_WORD (100 * AV_MILLISECOND)

/* A word of the target's arena that must still hold a value. Offset 0 guards nothing. */
struct av_guard {
	uint32_t offset, value;
};

struct av_errand {
	enum {
		AV_ERRAND_WRITE,
		AV_ERRAND_WRITE_ORDERED,
		AV_ERRAND_READ,
		AV_ERRAND_ATOMIC
	} kind;
	uint32_t channel;
	av_pin_id pin;
	uint32_t length;
	uint64_t address;
	struct av_guard guards[2]; /* they stand for the checks that the requester made */
	struct av_atomic atomic; /* its old value comes back as a uint64_t in the parcel's bytes */
	bool streaming;          /* the next errand will follow at once */
};

enum av_parcel_state {
	AV_PARCEL_PENDING,
	AV_PARCEL_DONE,
	AV_PARCEL_STALE, /* a guard or the pin had changed, and nothing was done */
	AV_PARCEL_FAULT, /* nothing is mapped there */
};

struct av_parcel;

/* Part of av_memory_start. */
void av_serve_memory(void);

/* One of a few buffers for each peer. NULL while all are in use. */
struct av_parcel *av_parcel_get(struct av_peer *target);
void *av_parcel_bytes(struct av_parcel *parcel);

/* Outside a section. Never blocks. */
void av_parcel_send(struct av_parcel *parcel, const struct av_errand *errand);

/*
 * Spins for a few microseconds at most. If it returns AV_PARCEL_PENDING, answered(token) will run
 * on the engine thread when the answer comes. A target that dies never answers.
 */
enum av_parcel_state av_parcel_poll(struct av_parcel *parcel, void (*answered)(uint32_t token),
				    uint32_t token);

/* False if the target has begun. */
bool av_parcel_withdraw(struct av_parcel *parcel);

/* Also for a pending parcel, which is withdrawn if possible, and reused only when safe. */
void av_parcel_put(struct av_parcel *parcel);
