/* One table of fields for each kind of message drives both directions. */
#include "wire/cm_mad.h"

#include <string.h>

#include "os/util.h"

#define HEADER_BYTES 24
#define ATTRIBUTE_OFFSET 16

/* Base version, management class, class version, and the method Send. */
static const uint8_t preamble[] = {1, 0x07, 2, 0x03};

struct field {
	uint16_t member; /* its offset in struct av_cm_message */
	uint16_t first_bit, bits;
	uint8_t shift; /* of a piece of a number that is scattered over the message */
	bool opaque;
};

/* Offsets count from the end of the common header, as in the specification. */
#define PIECE(name, byte, top_bit, bits, shift)                                                    \
	{                                                                                          \
		offsetof(struct av_cm_message, name), (HEADER_BYTES + (byte)) * 8 + 7 - (top_bit), \
			bits, shift, false                                                         \
	}
#define BITS(name, byte, top_bit, bits) PIECE(name, byte, top_bit, bits, 0)
#define NUMBER(name, byte, bytes) BITS(name, byte, 7, (bytes)*8)
#define OPAQUE(name, byte, bytes)                                                                \
	{                                                                                        \
		offsetof(struct av_cm_message, name), (HEADER_BYTES + (byte)) * 8, (bytes)*8, 0, \
			true                                                                     \
	}
#define TRANSACTION OPAQUE(transaction, 8 - HEADER_BYTES, 8)
#define MODIFIER(name) NUMBER(name, 20 - HEADER_BYTES, 4)
#define IDS TRANSACTION, NUMBER(sender_id, 0, 4), NUMBER(recipient_id, 4, 4)
#define SERVICE(byte) \
	NUMBER(service_prefix, byte, 4), NUMBER(space, (byte) + 4, 2), NUMBER(port, (byte) + 6, 2)

static const struct field req[] = {
	TRANSACTION,
	MODIFIER(ece_options),
	NUMBER(sender_id, 0, 4),
	NUMBER(ece_vendor, 5, 3),
	SERVICE(8),
	OPAQUE(guid, 16, 8),
	NUMBER(qkey, 28, 4),
	NUMBER(qp_number, 32, 3),
	NUMBER(responder_resources, 35, 1),
	NUMBER(initiator_depth, 39, 1),
	BITS(recipient_timeout, 43, 7, 5),
	BITS(transport, 43, 2, 2),
	BITS(flow_control, 43, 0, 1),
	NUMBER(psn, 44, 3),
	BITS(sender_timeout, 47, 7, 5),
	BITS(retry_count, 47, 2, 3),
	NUMBER(pkey, 48, 2),
	BITS(mtu, 50, 7, 4),
	BITS(rnr_retry_count, 50, 2, 3),
	BITS(cm_retries, 51, 7, 4),
	BITS(srq, 51, 3, 1),
	BITS(extended_transport, 51, 2, 3),
	NUMBER(sender_lid, 52, 2),
	NUMBER(recipient_lid, 54, 2),
	OPAQUE(sender_gid, 56, 16),
	OPAQUE(recipient_gid, 72, 16),
	BITS(flow_label, 88, 7, 20),
	BITS(rate, 91, 5, 6),
	NUMBER(traffic_class, 92, 1),
	NUMBER(hop_limit, 93, 1),
	BITS(service_level, 94, 7, 4),
	BITS(subnet_local, 94, 3, 1),
	BITS(ack_timeout, 95, 7, 5),
};

static const struct field mra[] = {IDS, BITS(about, 8, 7, 2), BITS(service_timeout, 9, 7, 5)};

/* The only additional information that we use is the sender's GUID, after a timeout. */
static const struct field rej[] = {IDS, BITS(about, 8, 7, 2), BITS(info_length, 9, 7, 7),
				   NUMBER(reason, 10, 2), OPAQUE(guid, 12, 8)};

static const struct field rep[] = {
	IDS,
	MODIFIER(ece_options),
	NUMBER(qkey, 8, 4),
	NUMBER(qp_number, 12, 3),
	PIECE(ece_vendor, 15, 7, 8, 16),
	NUMBER(eec_number, 16, 3),
	PIECE(ece_vendor, 19, 7, 8, 8),
	NUMBER(psn, 20, 3),
	PIECE(ece_vendor, 23, 7, 8, 0),
	NUMBER(responder_resources, 24, 1),
	NUMBER(initiator_depth, 25, 1),
	BITS(ack_delay, 26, 7, 5),
	BITS(flow_control, 26, 0, 1),
	BITS(rnr_retry_count, 27, 7, 3),
	BITS(srq, 27, 4, 1),
	OPAQUE(guid, 28, 8),
};

static const struct field only_ids[] = {IDS};
static const struct field dreq[] = {IDS, NUMBER(qp_number, 8, 3)};
static const struct field sidr_req[] = {TRANSACTION, NUMBER(sender_id, 0, 4), NUMBER(pkey, 4, 2),
					SERVICE(8)};
static const struct field sidr_rep[] = {
	TRANSACTION, NUMBER(recipient_id, 0, 4), NUMBER(reason, 4, 1), NUMBER(qp_number, 8, 3),
	SERVICE(12), NUMBER(qkey, 20, 4),
};

/* Private data fills the end of each message. */
static const struct layout {
	const struct field *fields;
	unsigned count, private_size;
} layouts[] = {
	[AV_CM_REQ] = {req, AV_COUNT(req), 92},
	[AV_CM_MRA] = {mra, AV_COUNT(mra), 222},
	[AV_CM_REJ] = {rej, AV_COUNT(rej), 148},
	[AV_CM_REP] = {rep, AV_COUNT(rep), 196},
	[AV_CM_RTU] = {only_ids, AV_COUNT(only_ids), 224},
	[AV_CM_DREQ] = {dreq, AV_COUNT(dreq), 220},
	[AV_CM_DREP] = {only_ids, AV_COUNT(only_ids), 224},
	[AV_CM_SIDR_REQ] = {sidr_req, AV_COUNT(sidr_req), 216},
	[AV_CM_SIDR_REP] = {sidr_rep, AV_COUNT(sidr_rep), 136},
};

unsigned av_cm_private_size(enum av_cm_kind kind)
{
	return layouts[kind].private_size;
}

static unsigned last_byte(const struct field *field)
{
	return (field->first_bit + field->bits - 1U) / 8;
}

/* How many bits of the field's last byte lie after it. */
static unsigned trailing_bits(const struct field *field)
{
	return -(unsigned)(field->first_bit + field->bits) % 8;
}

static uint64_t mask(const struct field *field)
{
	return (UINT64_C(1) << field->bits) - 1;
}

static void put_number(uint8_t *mad, const struct field *field, uint32_t number)
{
	uint64_t bits = (number >> field->shift & mask(field)) << trailing_bits(field);

	for (unsigned byte = last_byte(field); bits; byte--, bits >>= 8)
		mad[byte] |= (uint8_t)bits;
}

static uint32_t get_number(const uint8_t *mad, const struct field *field)
{
	uint64_t bits = 0;

	for (unsigned byte = field->first_bit / 8; byte <= last_byte(field); byte++)
		bits = bits << 8 | mad[byte];
	return (uint32_t)(bits >> trailing_bits(field) & mask(field)) << field->shift;
}

void av_cm_encode(const struct av_cm_message *message, uint8_t mad[AV_MAD_BYTES])
{
	const struct layout *layout = &layouts[message->kind];

	memset(mad, 0, AV_MAD_BYTES);
	memcpy(mad, preamble, sizeof(preamble));
	mad[ATTRIBUTE_OFFSET + 1] = (uint8_t)message->kind;
	for (unsigned i = 0; i < layout->count; i++) {
		const struct field *field = &layout->fields[i];
		const void *member = (const char *)message + field->member;

		if (field->opaque)
			memcpy(mad + field->first_bit / 8, member, field->bits / 8);
		else
			put_number(mad, field, *(const uint32_t *)member);
	}
	memcpy(mad + AV_MAD_BYTES - layout->private_size, message->private_data,
	       layout->private_size);
}

bool av_cm_decode(const uint8_t mad[AV_MAD_BYTES], struct av_cm_message *message)
{
	unsigned attribute = mad[ATTRIBUTE_OFFSET] << 8 | mad[ATTRIBUTE_OFFSET + 1];

	if (memcmp(mad, preamble, sizeof(preamble)) != 0 || attribute < AV_CM_REQ ||
	    attribute > AV_CM_SIDR_REP)
		return false;
	const struct layout *layout = &layouts[attribute];

	memset(message, 0, sizeof(*message));
	message->kind = attribute;
	for (unsigned i = 0; i < layout->count; i++) {
		const struct field *field = &layout->fields[i];
		void *member = (char *)message + field->member;

		if (field->opaque)
			memcpy(member, mad + field->first_bit / 8, field->bits / 8);
		else
			*(uint32_t *)member |= get_number(mad, field);
	}
	memcpy(message->private_data, mad + AV_MAD_BYTES - layout->private_size,
	       layout->private_size);
	return true;
}
