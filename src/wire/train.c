/* Recognises trains, and prepares their headers. */
#include "wire/train.h"

#define ACK_REQUEST_OFFSET 8
#define ACK_REQUEST 0x80
#define PSN_BITS 0xffffffU
#define XRCETH_BYTES 4

bool av_opcode_forms_trains(uint8_t opcode)
{
	unsigned traits = av_opcode_traits(opcode), ends = traits & (AV_IS_FIRST | AV_IS_LAST);

	if (traits & AV_IS_WRITE && ends == (AV_IS_FIRST | AV_IS_LAST))
		return !(traits & AV_HAS_IMMEDIATE);
	return traits & (AV_IS_SEND | AV_IS_WRITE | AV_IS_RESPONSE) && !ends;
}

static uint32_t address_offset(uint8_t opcode)
{
	unsigned traits = av_opcode_traits(opcode);

	if (!(traits & AV_HAS_RETH))
		return 0;
	return AV_BTH_BYTES + (traits & AV_HAS_XRCETH ? XRCETH_BYTES : 0);
}

void av_template_init(struct av_template *template, const struct av_packet *packet)
{
	uint8_t headers[AV_MAX_HEADER_BYTES] = {0};

	*template = (struct av_template){.length = (uint32_t)av_packet_write(packet, headers),
					 .address_offset = address_offset(packet->opcode),
					 .psn = packet->psn,
					 .payload_length = packet->length,
					 .address = packet->address};
	memcpy(template->bytes, headers, AV_TEMPLATE_BYTES);
}

/* The XRCETH and the RETH are all that can follow the BTH in a train. */
static bool follows(const struct av_packet *first, const uint8_t *bytes, uint32_t address_at,
		    const uint8_t *next, uint32_t index)
{
	size_t headers = (size_t)((const uint8_t *)first->payload - bytes);

	if (av_field(next, 8) != av_field(bytes, 8) ||
	    av_field(next + AV_BTH_PSN_OFFSET, 3) != ((first->psn + index) & PSN_BITS))
		return false;
	if ((address_at ?: headers) > AV_BTH_BYTES &&
	    av_field(next + AV_BTH_BYTES, XRCETH_BYTES) !=
		    av_field(bytes + AV_BTH_BYTES, XRCETH_BYTES))
		return false;
	return !address_at ||
	       (av_field(next + address_at, 8) ==
			first->address + (uint64_t)index * first->length &&
		av_field(next + address_at + 8, 8) == av_field(bytes + address_at + 8, 8));
}

bool av_train_parse(struct av_train *train, const uint8_t *bytes, size_t length, uint32_t count)
{
	struct av_packet *first = &train->first;

	if (!av_packet_parse(first, bytes, length))
		return false;
	train->count = 1;
	train->stride = (uint32_t)length;
	if (count == 1 || !av_opcode_forms_trains(first->opcode))
		return true;
	uint32_t address_at = address_offset(first->opcode);

	for (const uint8_t *next = bytes + length;
	     train->count < count && follows(first, bytes, address_at, next, train->count);
	     next += length, train->count++)
		first->ack_request |= (next[ACK_REQUEST_OFFSET] & ACK_REQUEST) != 0;
	return true;
}

struct av_packet av_train_packet(const struct av_train *train, uint32_t index)
{
	struct av_packet packet = train->first;

	packet.psn = (packet.psn + index) & PSN_BITS;
	packet.address += (uint64_t)index * packet.length;
	packet.payload = (const uint8_t *)packet.payload + (size_t)index * train->stride;
	packet.ack_request &= index + 1 == train->count;
	return packet;
}
