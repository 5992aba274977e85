/* Packets on their way out, gathered so that one system call can send many. */
#pragma once

#include "device/placement.h"
#include "wire/envelope.h"

/* What a GSO run holds of the largest packets. */
#define AV_FULL_RUN 15U
#define AV_OUTBOX_FRAMES (4 * AV_FULL_RUN)

/* One packet: bytes in the outbox, with perhaps a piece of the program's memory before the tail. */
struct av_frame {
	uint8_t *head; /* the headers, and a payload that was copied */
	const void *lent;
	uint32_t head_length, lent_length;
	uint32_t tail_length; /* the padding and the ICRC, which follow the head in the outbox */
};

struct av_outbox {
	/* Sends all the frames, or loses them. Their ICRCs are still to be filled in. */
	void (*send)(struct av_outbox *outbox);
	struct av_envelope envelope;
	/* Set while frames borrow the program's memory; the device must not be called then. */
	struct av_hazard *section;
	unsigned count;
	size_t used;
	struct av_frame frames[AV_OUTBOX_FRAMES];
	uint8_t bytes[AV_OUTBOX_FRAMES * AV_MAX_PACKET];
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
void av_outbox_flush(struct av_outbox *outbox);

static inline void av_outbox_make_room(struct av_outbox *outbox, uint32_t frames)
{
	if (outbox->count + frames > AV_OUTBOX_FRAMES)
		av_outbox_flush(outbox);
}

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

void av_frame_seal(const struct av_frame *frame, const struct av_envelope *envelope);
/* Makes the frame one piece, and returns its length. */
size_t av_frame_flatten(const struct av_frame *frame, uint8_t to[AV_MAX_PACKET]);
