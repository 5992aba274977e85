/* Lays frames out end to end, so that neighbouring pieces can leave as one. */
#include "link/roce/rc/outbox.h"

#include "device/link.h"
#include "memory/access/copy.h"

/* Below this, a copy costs less than two more pieces in the system call. */
#define SHORTEST_LOAN 2048

void av_outbox_clear(struct av_outbox *outbox)
{
	outbox->count = outbox->run_room = 0;
	outbox->used = outbox->waiting = 0;
	outbox->section = NULL;
}

void av_outbox_flush(struct av_outbox *outbox)
{
	if (outbox->count)
		outbox->send(outbox);
	if (outbox->section)
		av_hazard_leave(outbox->section);
	av_outbox_clear(outbox);
}

static bool joins_run(const struct av_outbox *outbox, uint32_t frame_length)
{
	return outbox->run_room && frame_length <= outbox->run_length;
}

/* Flushes only between runs, and then leaves room for the longest run. */
static void make_room(struct av_outbox *outbox, uint32_t frame_length)
{
	if (!joins_run(outbox, frame_length) && (outbox->waiting >= AV_OUTBOX_AMPLE_BYTES ||
						 outbox->count + AV_RUN_FRAMES > AV_OUTBOX_FRAMES))
		av_outbox_flush(outbox);
}

static struct av_frame *next_frame(struct av_outbox *outbox)
{
	struct av_frame *frame = &outbox->frames[outbox->count];

	*frame = (struct av_frame){.head = outbox->bytes + outbox->used};
	return frame;
}

static struct av_frame *begin_frame(struct av_outbox *outbox, const struct av_packet *packet)
{
	struct av_frame *frame;

	make_room(outbox, av_packet_length(packet));
	frame = next_frame(outbox);
	frame->head_length = (uint32_t)av_packet_write(packet, frame->head);
	return frame;
}

AV_INLINE void end_frame(struct av_outbox *outbox, struct av_frame *frame, uint32_t payload_length)
{
	frame->head_length += payload_length - frame->lent_length;
	frame->tail_length = av_padding(payload_length) + AV_ICRC_BYTES;
	memset(frame->head + frame->head_length, 0, AV_ICRC_BYTES);

	uint32_t length = av_frame_length(frame);

	frame->starts_run = !joins_run(outbox, length);
	if (frame->starts_run) {
		outbox->run_length = length;
		outbox->run_room = av_frames_per_run(length);
	}
	outbox->run_room = length == outbox->run_length ? outbox->run_room - 1 : 0;
	outbox->used += frame->head_length + frame->tail_length;
	outbox->waiting += length;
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

/* The piece of plain memory at offset, up to length, which stays until the section ends. */
static struct iovec borrow(struct av_outbox *outbox, struct av_source *source, uint32_t offset,
			   uint32_t length)
{
	struct av_cause ignored;
	struct iovec piece;
	bool found;

	if (!outbox->section) {
		outbox->section = av_hazard_slot();
		av_hazard_enter_own(outbox->section);
	}
	if (source->wr)
		found = av_wr_locate(source->qp, source->wr, offset, length, false, &piece,
				     &ignored);
	else
		found = locate_read(source, av_load(&outbox->section->section), offset, &piece);
	return found && piece.iov_base ? piece : (struct iovec){0};
}

uint32_t av_outbox_add_train(struct av_outbox *outbox, const struct av_packet *packet,
			     uint32_t count, struct av_source *source, uint32_t offset)
{
	uint32_t length = packet->length, frame_length = av_packet_length(packet);
	bool lend = source->lend && length >= SHORTEST_LOAN;
	struct av_template template;

	make_room(outbox, frame_length);
	if (!joins_run(outbox, frame_length))
		count = AV_MIN(count, av_frames_per_run(frame_length));
	else
		count = AV_MIN(count, frame_length == outbox->run_length ? outbox->run_room : 1);

	bool has_lent = outbox->section;
	struct iovec memory = borrow(outbox, source, offset, count * length);

	count = AV_MIN(count, (uint32_t)(memory.iov_len / length));
	av_template_init(&template, packet);
	for (uint32_t i = 0; i < count; i++) {
		const uint8_t *payload = (const uint8_t *)memory.iov_base + (size_t)i * length;
		struct av_frame *frame = next_frame(outbox);

		av_template_write(&template, i, frame->head);
		frame->head_length = template.length;
		if (lend) {
			frame->lent = payload;
			frame->lent_length = length;
		} else if (source->lend) {
			frame->uncopied = payload;
			frame->uncopied_length = length;
		} else {
			av_copy(frame->head + template.length, payload, length);
		}
		end_frame(outbox, frame, length);
	}
	if (!has_lent && !(source->lend && count)) {
		av_hazard_leave(outbox->section);
		outbox->section = NULL;
	}
	return count;
}

bool av_outbox_add_from(struct av_outbox *outbox, const struct av_packet *packet,
			struct av_source *source, uint32_t offset, struct av_cause *cause)
{
	uint32_t length = packet->length;
	bool lend = source->lend && length >= SHORTEST_LOAN;
	const void *memory = NULL;
	struct av_frame *frame;
	uint8_t *to;

	make_room(outbox, av_packet_length(packet));
	if (length && (lend || outbox->section)) {
		struct iovec piece = borrow(outbox, source, offset, length);

		memory = piece.iov_len >= length ? piece.iov_base : NULL;
	}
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

void av_frame_seal(const struct av_frame *frame, const struct av_envelope *envelope, uint32_t seed)
{
	uint32_t padding = frame->tail_length - AV_ICRC_BYTES;
	uint32_t icrc = av_icrc_start(seed, envelope, frame->head);
	uint8_t *tail = frame->head + frame->head_length;

	if (frame->lent) {
		icrc = av_crc(icrc, frame->head, frame->head_length);
		icrc = av_crc(av_crc(icrc, frame->lent, frame->lent_length), tail, padding);
	} else if (frame->uncopied) {
		icrc = av_crc_copy(icrc, frame->head, frame->head_length - frame->uncopied_length,
				   frame->uncopied, frame->uncopied_length);
	} else {
		icrc = av_crc(icrc, frame->head, frame->head_length + padding);
	}
	av_icrc_store(tail + padding, icrc);
}

size_t av_frame_flatten(const struct av_frame *frame, uint8_t to[AV_MAX_PACKET])
{
	uint8_t *at = mempcpy(to, frame->head, frame->head_length - frame->uncopied_length);

	if (frame->uncopied_length)
		at = mempcpy(at, frame->uncopied, frame->uncopied_length);
	if (frame->lent_length)
		at = mempcpy(at, frame->lent, frame->lent_length);
	memcpy(at, frame->head + frame->head_length, frame->tail_length);
	return av_frame_length(frame);
}
