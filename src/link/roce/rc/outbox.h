/* Packets on their way out, gathered so that one system call can send many. */
#pragma once

#include "device/placement.h"
#include "wire/envelope.h"
#include "wire/train.h"

/*
 * A run is frames of one length, and perhaps a shorter one at its end. The kernel takes it as one
 * message, which costs about the same however short it is. These are its limits, with room for the
 * IP and link headers.
 */
#define AV_RUN_BYTES 65400U
#define AV_RUN_FRAMES 64U
#define AV_OUTBOX_FRAMES (5 * AV_RUN_FRAMES)
/* No run begins once this much is waiting, so that the kernel still finds it in the cache. */
#define AV_OUTBOX_AMPLE_BYTES (240U << 10)

static inline uint32_t av_frames_per_run(uint32_t frame_length)
{
	return AV_MIN(AV_RUN_BYTES / frame_length, AV_RUN_FRAMES);
}

/* One packet: bytes in the outbox, with perhaps a piece of the program's memory before the tail. */
struct av_frame {
	uint8_t *head; /* the headers, and a payload that was copied */
	const void *lent;
	const void *uncopied; /* the end of the head, which is copied as its ICRC is computed */
	uint32_t head_length, lent_length, uncopied_length;
	uint32_t tail_length; /* the padding and the ICRC, which follow the head in the outbox */
	bool starts_run;
};

struct av_outbox {
	/* Sends all the frames, or loses them. Their ICRCs are still to be filled in. */
	void (*send)(struct av_outbox *outbox);
	struct av_envelope envelope;
	/* Set while frames borrow the program's memory; the device must not be called then. */
	struct av_hazard *section;
	unsigned count;
	size_t used, waiting;          /* bytes in the outbox, and those with the lent ones */
	uint32_t run_length, run_room; /* the last run's frame length, and how many more it takes */
	struct av_frame frames[AV_OUTBOX_FRAMES];
	uint8_t bytes[AV_OUTBOX_AMPLE_BYTES + AV_RUN_BYTES + AV_TEMPLATE_BYTES];
};

/* Where a payload comes from: our own request's buffers, or else the range of a peer's READ. */
struct av_source {
	struct av_qp *qp;
	const struct ibv_send_wr *wr;
	const struct av_request *read;
	bool lend; /* send without a copy; if the memory changes meanwhile, the packet is lost */

	/* The READ's memory from found_at on. It holds during that hazard section. */
	struct iovec found;
	uint32_t found_at;
	uint64_t found_in;
};

/* Copies packet->payload. */
void av_outbox_add(struct av_outbox *outbox, const struct av_packet *packet);
/* Takes packet->length bytes from the source, at this offset. */
bool av_outbox_add_from(struct av_outbox *outbox, const struct av_packet *packet,
			struct av_source *source, uint32_t offset, struct av_cause *cause);
/*
 * Adds a train that begins with this packet, as far as the run and one piece of plain memory go.
 * Gives the number of packets, which may be 0: av_outbox_add_from takes any memory.
 */
uint32_t av_outbox_add_train(struct av_outbox *outbox, const struct av_packet *packet,
			     uint32_t count, struct av_source *source, uint32_t offset);
void av_outbox_flush(struct av_outbox *outbox);
/* Empties it without sending. */
void av_outbox_clear(struct av_outbox *outbox);

/* Ends any borrowing, so that the device may be called. */
static inline void av_outbox_settle(struct av_outbox *outbox)
{
	if (outbox->section)
		av_outbox_flush(outbox);
}

static inline uint32_t av_frame_length(const struct av_frame *frame)
{
	return frame->head_length + frame->lent_length + frame->tail_length;
}

/* seed is av_icrc_seed's for the frame's length. */
void av_frame_seal(const struct av_frame *frame, const struct av_envelope *envelope, uint32_t seed);
/* Makes the frame one piece, and returns its length. */
size_t av_frame_flatten(const struct av_frame *frame, uint8_t to[AV_MAX_PACKET]);
