/*
 * A train is a row of full packets whose headers differ only in the PSN, which rises by one, and in
 * a WRITE's address, which rises by the payload's length. Nearly all of a stream travels in trains,
 * so both ends handle a train at once.
 */
#pragma once

#include "wire/bytes.h"
#include "wire/packet.h"

#define AV_BTH_PSN_OFFSET 9
#define AV_TEMPLATE_BYTES 32

/* A train that has arrived; any packet by itself is a train of one. */
struct av_train {
	struct av_packet first; /* its ack_request stands for the last packet's */
	uint32_t count;
	uint32_t stride; /* from one payload to the next */
};

/* The headers of a train's first packet. */
struct av_template {
	uint8_t bytes[AV_TEMPLATE_BYTES];
	uint32_t length;
	uint32_t address_offset; /* 0 if there is no address */
	uint32_t psn, payload_length;
	uint64_t address;
};

/* Middle packets, and WRITEs of one packet. */
bool av_opcode_forms_trains(uint8_t opcode);

/* The packet must have such an opcode. */
void av_template_init(struct av_template *template, const struct av_packet *packet);

/* Writes the headers of packet index, and scribbles up to AV_TEMPLATE_BYTES. */
static inline void av_template_write(const struct av_template *template, uint32_t index,
				     uint8_t *to)
{
	uint8_t *psn = to + AV_BTH_PSN_OFFSET, *address = to + template->address_offset;

	memcpy(to, template->bytes, AV_TEMPLATE_BYTES);
	av_put(&psn, template->psn + index, 3);
	if (template->address_offset)
		av_put(&address, template->address + (uint64_t)index * template->payload_length, 8);
}

/*
 * bytes holds `count` packets of this length, end to end. Parses the first, and counts those that
 * form a train with it. False if the first is malformed.
 */
bool av_train_parse(struct av_train *train, const uint8_t *bytes, size_t length, uint32_t count);
struct av_packet av_train_packet(const struct av_train *train, uint32_t index);
