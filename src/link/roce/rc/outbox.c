/* Lays frames out end to end, so that neighbouring pieces can leave as one. */
#include "link/roce/rc/outbox.h"

#include "device/link.h"

/* Below this, a copy costs less than one more piece in the system call. */
#define SHORTEST_LOAN 1024

void av_outbox_flush(struct av_outbox *outbox)
{
	if (outbox->count)
		outbox->send(outbox);
	outbox->count = 0;
	outbox->used = 0;
	if (outbox->section)
		av_hazard_leave(outbox->section);
	outbox->section = NULL;
}

static struct av_frame *begin_frame(struct av_outbox *outbox, const struct av_packet *packet)
{
	struct av_frame *frame;

	av_outbox_make_room(outbox, 1);
	frame = &outbox->frames[outbox->count];
	*frame = (struct av_frame){.head = outbox->bytes + outbox->used};
	frame->head_length = (uint32_t)av_packet_write(packet, frame->head);
	return frame;
}

static void end_frame(struct av_outbox *outbox, struct av_frame *frame, uint32_t payload_length)
{
	frame->head_length += payload_length - frame->lent_length;
	frame->tail_length = av_padding(payload_length) + AV_ICRC_BYTES;
	memset(frame->head + frame->head_length, 0, AV_ICRC_BYTES);
	outbox->used += frame->head_length + frame->tail_length;
	outbox->count++;
}

static void add_copy(struct av_outbox *outbox, const struct av_packet *packet, const void *payload)
{
	struct av_frame *frame = begin_frame(outbox, packet);

	if (packet->length)
		memcpy(frame->head + frame->head_length, payload, packet->length);
	end_frame(outbox, frame, packet->length);
}

void av_outbox_add(struct av_outbox *outbox, const struct av_packet *packet)
{
	add_copy(outbox, packet, packet->payload);
}

/* The rest of a READ is looked up at once, since its key would give the same answer each time. */
static bool locate_read(struct av_source *source, uint64_t section, uint32_t offset,
			struct iovec *piece)
{
	struct av_cause ignored;

	if (source->found_in != section || offset - source->found_at >= source->found.iov_len) {
		if (!av_responder_locate(source->qp, source->read, offset,
					 source->read->length - offset, &source->found, &ignored))
			return false;
		source->found_in = section;
		source->found_at = offset;
	}
	if (!source->found.iov_base)
		return false;
	offset -= source->found_at;
	*piece = (struct iovec){(char *)source->found.iov_base + offset,
				source->found.iov_len - offset};
	return true;
}

/* NULL unless the payload is one piece of plain memory, which then stays until the next flush. */
static const void *borrow(struct av_outbox *outbox, struct av_source *source, uint32_t offset,
			  uint32_t length)
{
	struct av_cause ignored;
	struct iovec piece;
	bool found;

	av_outbox_make_room(outbox, 1);
	if (!outbox->section) {
		outbox->section = av_hazard_slot();
		av_hazard_enter_own(outbox->section);
	}
	if (source->wr)
		found = av_wr_locate(source->qp, source->wr, offset, length, false, &piece,
				     &ignored);
	else
		found = locate_read(source, av_load(&outbox->section->section), offset, &piece);
	return found && piece.iov_len >= length ? piece.iov_base : NULL;
}

bool av_outbox_add_from(struct av_outbox *outbox, const struct av_packet *packet,
			struct av_source *source, uint32_t offset, struct av_cause *cause)
{
	uint32_t length = packet->length;
	bool lend = source->lend && length >= SHORTEST_LOAN;
	const void *memory = NULL;
	struct av_frame *frame;
	uint8_t *to;

	if (length && (lend || outbox->section))
		memory = borrow(outbox, source, offset, length);
	if (!length || (memory && !lend)) {
		add_copy(outbox, packet, memory);
		return true;
	}
	if (!memory)
		av_outbox_settle(outbox);
	frame = begin_frame(outbox, packet);
	to = frame->head + frame->head_length;
	if (memory) {
		frame->lent = memory;
		frame->lent_length = length;
	} else if (source->wr ? !av_wr_copy_out(source->qp, source->wr, offset, to, length, cause)
			      : !av_responder_read(source->qp, source->read, offset, to, length,
						   cause)) {
		return false;
	}
	end_frame(outbox, frame, length);
	return true;
}

void av_frame_seal(const struct av_frame *frame, const struct av_envelope *envelope)
{
	uint32_t padding = frame->tail_length - AV_ICRC_BYTES;
	uint8_t *tail = frame->head + frame->head_length;
	size_t length = av_frame_length(frame);
	uint32_t icrc = frame->lent
				? av_icrc_begin(envelope, length, frame->head, frame->head_length,
						frame->lent, frame->lent_length)
				: av_icrc_begin(envelope, length, frame->head, AV_BTH_BYTES,
						frame->head + AV_BTH_BYTES,
						frame->head_length - AV_BTH_BYTES);

	av_icrc_store(tail + padding, av_crc(icrc, tail, padding));
}

size_t av_frame_flatten(const struct av_frame *frame, uint8_t to[AV_MAX_PACKET])
{
	uint8_t *at = mempcpy(to, frame->head, frame->head_length);

	if (frame->lent_length)
		at = mempcpy(at, frame->lent, frame->lent_length);
	memcpy(at, frame->head + frame->head_length, frame->tail_length);
	return av_frame_length(frame);
}
