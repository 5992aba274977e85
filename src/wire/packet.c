/* Writes and parses the transport headers. One table says which headers each opcode has. */
#include "wire/packet.h"

#include "wire/bytes.h"

#define SOLICITED 0x80
#define PAD_SHIFT 4
#define VERSION_BITS 0x0f
#define BECN 0x40
#define ACK_REQUEST 0x80
#define FULL_MEMBER 0x8000
#define LOW_24 0xffffffU

#define SEND (AV_IS_SEND | AV_HAS_PAYLOAD)
#define WRITE (AV_IS_WRITE | AV_HAS_PAYLOAD)
#define RESPONSE (AV_IS_RESPONSE | AV_HAS_PAYLOAD)
#define ONLY (AV_IS_FIRST | AV_IS_LAST)

static const unsigned operations[AV_OPERATIONS] = {
	[AV_OP_SEND_FIRST] = SEND | AV_IS_FIRST,
	SEND,
	SEND | AV_IS_LAST,
	SEND | AV_IS_LAST | AV_HAS_IMMEDIATE,
	SEND | ONLY,
	SEND | ONLY | AV_HAS_IMMEDIATE,
	[AV_OP_WRITE_FIRST] = WRITE | AV_IS_FIRST | AV_HAS_RETH,
	WRITE,
	WRITE | AV_IS_LAST,
	WRITE | AV_IS_LAST | AV_HAS_IMMEDIATE,
	WRITE | ONLY | AV_HAS_RETH,
	WRITE | ONLY | AV_HAS_RETH | AV_HAS_IMMEDIATE,
	[AV_OP_READ] = AV_IS_READ | ONLY | AV_HAS_RETH,
	[AV_OP_RESPONSE_FIRST] = RESPONSE | AV_IS_FIRST | AV_HAS_AETH,
	[AV_OP_RESPONSE_MIDDLE] = RESPONSE,
	[AV_OP_RESPONSE_LAST] = RESPONSE | AV_IS_LAST | AV_HAS_AETH,
	[AV_OP_RESPONSE_ONLY] = RESPONSE | ONLY | AV_HAS_AETH,
	[AV_OP_ACK] = AV_IS_RESPONSE | ONLY | AV_HAS_AETH,
	[AV_OP_ATOMIC_ACK] = AV_IS_RESPONSE | ONLY | AV_HAS_AETH | AV_HAS_ORIGINAL,
	[AV_OP_COMPARE_SWAP] = AV_IS_ATOMIC | ONLY,
	[AV_OP_FETCH_ADD] = AV_IS_ATOMIC | ONLY,
	[AV_OP_SEND_LAST_INVALIDATE] = SEND | AV_IS_LAST | AV_HAS_IETH,
	[AV_OP_SEND_ONLY_INVALIDATE] = SEND | ONLY | AV_HAS_IETH,
};

unsigned av_opcode_traits(uint8_t opcode)
{
	unsigned operation = opcode & ~AV_TRANSPORT_BITS;
	unsigned traits = operation < AV_OPERATIONS ? operations[operation] : 0;

	switch (opcode & AV_TRANSPORT_BITS) {
	case AV_RC:
		return traits;
	case AV_UC:
		return operation < AV_OP_READ ? traits : 0;
	case AV_UD:
		return (operation & ~1U) == AV_OP_SEND_ONLY ? traits | AV_HAS_DETH : 0;
	case AV_XRC:
		return traits && !(traits & AV_IS_RESPONSE) ? traits | AV_HAS_XRCETH : traits;
	default:
		break;
	}
	if (opcode == AV_OPCODE_RC_MASKED_ATOMIC)
		return AV_IS_ATOMIC | ONLY | AV_HAS_MASKS;
	if (opcode == AV_OPCODE_XRC_MASKED_ATOMIC)
		return AV_IS_ATOMIC | ONLY | AV_HAS_MASKS | AV_HAS_XRCETH;
	return opcode == AV_OPCODE_CNP ? AV_IS_CNP | AV_HAS_PAYLOAD : 0;
}

enum av_transport av_opcode_transport(uint8_t opcode)
{
	if (opcode == AV_OPCODE_RC_MASKED_ATOMIC)
		return AV_RC;
	return opcode == AV_OPCODE_XRC_MASKED_ATOMIC ? AV_XRC : opcode & AV_TRANSPORT_BITS;
}

enum av_transport av_qp_transport(enum ibv_qp_type type)
{
	switch (type) {
	case IBV_QPT_RC:
	case IBV_QPT_DRIVER: /* a capture shows DC as RC */
		return AV_RC;
	case IBV_QPT_UC:
		return AV_UC;
	case IBV_QPT_UD:
		return AV_UD;
	default:
		return AV_XRC;
	}
}

static size_t header_bytes(unsigned traits)
{
	return AV_BTH_BYTES + (traits & AV_HAS_XRCETH ? 4 : 0) + (traits & AV_HAS_DETH ? 8 : 0) +
	       (traits & AV_HAS_RETH ? 16 : 0) + (traits & AV_IS_ATOMIC ? 28 : 0) +
	       (traits & AV_HAS_MASKS ? 20 : 0) + (traits & AV_HAS_AETH ? 4 : 0) +
	       (traits & AV_HAS_ORIGINAL ? 8 : 0) +
	       (traits & (AV_HAS_IMMEDIATE | AV_HAS_IETH) ? 4 : 0);
}

uint32_t av_packet_length(const struct av_packet *packet)
{
	return (uint32_t)header_bytes(av_opcode_traits(packet->opcode)) + packet->length +
	       av_padding(packet->length) + AV_ICRC_BYTES;
}

size_t av_packet_write(const struct av_packet *packet, uint8_t to[AV_MAX_HEADER_BYTES])
{
	unsigned traits = av_opcode_traits(packet->opcode);
	uint8_t *at = to;

	av_put(&at, packet->opcode, 1);
	av_put(&at, (packet->solicited ? SOLICITED : 0) | av_padding(packet->length) << PAD_SHIFT,
	       1);
	av_put(&at, AV_DEFAULT_PKEY, 2);
	av_put(&at, traits & AV_IS_CNP ? BECN : 0, 1);
	av_put(&at, packet->dest_qp, 3);
	av_put(&at, packet->ack_request ? ACK_REQUEST : 0, 1);
	av_put(&at, packet->psn, 3);
	if (traits & AV_HAS_XRCETH)
		av_put(&at, packet->srq_number & LOW_24, 4);
	if (traits & AV_HAS_DETH) {
		av_put(&at, packet->qkey, 4);
		av_put(&at, packet->source_qp & LOW_24, 4);
	}
	if (traits & (AV_HAS_RETH | AV_IS_ATOMIC)) {
		av_put(&at, packet->address, 8);
		av_put(&at, packet->rkey, 4);
	}
	if (traits & AV_HAS_RETH)
		av_put(&at, packet->dma_length, 4);
	if (traits & AV_IS_ATOMIC) {
		av_put(&at, packet->value, 8);
		av_put(&at, packet->compare, 8);
	}
	if (traits & AV_HAS_MASKS) {
		av_put(&at, packet->masks.kind, 1);
		av_put(&at, packet->masks.size, 1);
		av_put(&at, packet->masks.big_endian, 2);
		av_put(&at, packet->masks.value, 8);
		av_put(&at, packet->masks.compare, 8);
	}
	if (traits & AV_HAS_AETH) {
		av_put(&at, packet->syndrome, 1);
		av_put(&at, packet->msn, 3);
	}
	if (traits & AV_HAS_ORIGINAL)
		av_put(&at, packet->value, 8);
	if (traits & AV_HAS_IMMEDIATE)
		av_put(&at, be32toh(packet->immediate), 4);
	if (traits & AV_HAS_IETH)
		av_put(&at, packet->immediate, 4);
	return (size_t)(at - to);
}

static void parse_extensions(struct av_packet *packet, unsigned traits, const uint8_t *at)
{
	if (traits & AV_HAS_XRCETH)
		packet->srq_number = av_take(&at, 4) & LOW_24;
	if (traits & AV_HAS_DETH) {
		packet->qkey = av_take(&at, 4);
		packet->source_qp = av_take(&at, 4) & LOW_24;
	}
	if (traits & (AV_HAS_RETH | AV_IS_ATOMIC)) {
		packet->address = av_take(&at, 8);
		packet->rkey = av_take(&at, 4);
	}
	if (traits & AV_HAS_RETH)
		packet->dma_length = av_take(&at, 4);
	if (traits & AV_IS_ATOMIC) {
		packet->value = av_take(&at, 8);
		packet->compare = av_take(&at, 8);
	}
	if (traits & AV_HAS_MASKS) {
		packet->masks.kind = av_take(&at, 1);
		packet->masks.size = av_take(&at, 1);
		packet->masks.big_endian = av_take(&at, 2) != 0;
		packet->masks.value = av_take(&at, 8);
		packet->masks.compare = av_take(&at, 8);
	}
	if (traits & AV_HAS_AETH) {
		packet->syndrome = av_take(&at, 1);
		packet->msn = av_take(&at, 3);
	}
	if (traits & AV_HAS_ORIGINAL)
		packet->value = av_take(&at, 8);
	if (traits & AV_HAS_IMMEDIATE)
		packet->immediate = htobe32(av_take(&at, 4));
	if (traits & AV_HAS_IETH)
		packet->immediate = av_take(&at, 4);
	packet->payload = at;
}

bool av_packet_parse(struct av_packet *packet, const uint8_t *bytes, size_t length)
{
	unsigned traits;
	size_t overhead;

	if (length < AV_BTH_BYTES + AV_ICRC_BYTES)
		return false;
	traits = av_opcode_traits(bytes[0]);
	overhead = header_bytes(traits) + (bytes[1] >> PAD_SHIFT & 3) + AV_ICRC_BYTES;
	if (!traits || bytes[1] & VERSION_BITS || length < overhead ||
	    length - overhead > (traits & AV_HAS_PAYLOAD ? AV_MAX_PAYLOAD : 0) ||
	    (av_field(bytes + 2, 2) | FULL_MEMBER) != AV_DEFAULT_PKEY)
		return false;
	*packet = (struct av_packet){.opcode = bytes[0],
				     .solicited = bytes[1] & SOLICITED,
				     .dest_qp = av_field(bytes + 4, 4) & LOW_24,
				     .ack_request = bytes[8] & ACK_REQUEST,
				     .psn = av_field(bytes + 8, 4) & LOW_24,
				     .length = (uint32_t)(length - overhead)};
	parse_extensions(packet, traits, bytes + AV_BTH_BYTES);
	return true;
}

/*
 * SENDs and WRITEs each run: first, middle, last, last with immediate, only, only with immediate.
 */
static unsigned data_operation(unsigned first_of_kind, bool first, bool last, bool immediate)
{
	if (!last)
		return first_of_kind + !first;
	return first_of_kind + (first ? 4 : 2) + immediate;
}

bool av_packet_for_request(struct av_packet *packet, enum av_transport transport,
			   const struct ibv_send_wr *wr, uint32_t message_length, bool first,
			   bool last)
{
	bool immediate =
		wr->opcode == IBV_WR_SEND_WITH_IMM || wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	bool solicited = last && wr->send_flags & IBV_SEND_SOLICITED;
	bool adding = wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	unsigned operation;

	packet->srq_number = wr->qp_type.xrc.remote_srqn;
	packet->immediate = wr->imm_data; /* which shares its place with invalidate_rkey */
	packet->address = wr->wr.rdma.remote_addr;
	packet->rkey = wr->wr.rdma.rkey;
	packet->dma_length = message_length;
	switch (wr->opcode) {
	case IBV_WR_SEND:
	case IBV_WR_SEND_WITH_IMM:
	case IBV_WR_SEND_WITH_INV:
		operation = data_operation(AV_OP_SEND_FIRST, first, last, immediate);
		if (last && wr->opcode == IBV_WR_SEND_WITH_INV)
			operation = AV_OP_SEND_LAST_INVALIDATE + first;
		packet->solicited = solicited;
		break;
	case IBV_WR_ATOMIC_WRITE: /* few peers know its own opcode, and we store any last word whole
				   */
	case IBV_WR_RDMA_WRITE:
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		operation = data_operation(AV_OP_WRITE_FIRST, first, last, immediate);
		packet->solicited = solicited && immediate;
		break;
	case IBV_WR_RDMA_READ:
		operation = AV_OP_READ;
		break;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		operation = adding ? AV_OP_FETCH_ADD : AV_OP_COMPARE_SWAP;
		packet->rkey = wr->wr.atomic.rkey;
		packet->value = adding ? wr->wr.atomic.compare_add : wr->wr.atomic.swap;
		packet->compare = adding ? 0 : wr->wr.atomic.compare_add;
		break;
	default:
		return false;
	}
	packet->opcode = (uint8_t)(transport | operation);
	return true;
}

uint8_t av_response_opcode(enum av_transport transport, bool first, bool last)
{
	if (first)
		return transport | (last ? AV_OP_RESPONSE_ONLY : AV_OP_RESPONSE_FIRST);
	return transport | (last ? AV_OP_RESPONSE_LAST : AV_OP_RESPONSE_MIDDLE);
}
