/* Rebuilds the IP and UDP headers that the kernel writes, since the ICRC and captures need them. */
#include "wire/envelope.h"

#include "wire/bytes.h"

#define IPV4_BYTES 20
#define IPV4_ID_OFFSET 4
#define IPV4_CHECKSUM_OFFSET 10
#define DONT_FRAGMENT 0x4000
#define UDP_BYTES 8
/* Stands for InfiniBand's local route header. */
#define LEADING_ONES 8
#define BTH_VARIANT_BYTE 4

/* variant is all ones to mask the fields that a router may change, else 0. */
AV_INLINE size_t write_headers(const struct av_envelope *envelope, size_t length, uint32_t variant,
			       uint8_t *to)
{
	uint8_t *at = to;

	if (av_gid_is_ipv4(&envelope->dest)) {
		av_put(&at, 0x45, 1);
		av_put(&at, envelope->traffic_class | variant, 1);
		av_put(&at, IPV4_BYTES + UDP_BYTES + length, 2);
		av_put(&at, envelope->id, 2);
		av_put(&at, DONT_FRAGMENT, 2);
		av_put(&at, envelope->hop_limit | variant, 1);
		av_put(&at, IPPROTO_UDP, 1);
		av_put(&at, variant, 2);
		at = mempcpy(at, envelope->source.raw + AV_GID_IPV4_OFFSET, 4);
		at = mempcpy(at, envelope->dest.raw + AV_GID_IPV4_OFFSET, 4);
	} else {
		av_put(&at, 6U << 28 | (uint32_t)envelope->traffic_class << 20 | variant >> 4, 4);
		av_put(&at, UDP_BYTES + length, 2);
		av_put(&at, IPPROTO_UDP, 1);
		av_put(&at, envelope->hop_limit | variant, 1);
		at = mempcpy(at, &envelope->source, sizeof(envelope->source));
		at = mempcpy(at, &envelope->dest, sizeof(envelope->dest));
	}
	av_put(&at, envelope->source_port, 2);
	av_put(&at, AV_ROCE_PORT, 2);
	av_put(&at, UDP_BYTES + length, 2);
	av_put(&at, variant, 2);
	return (size_t)(at - to);
}

static void set_ipv4_checksum(uint8_t *header)
{
	uint8_t *field = header + IPV4_CHECKSUM_OFFSET;
	uint32_t sum = 0;

	for (size_t i = 0; i < IPV4_BYTES; i += 2)
		sum += av_field(header + i, 2);
	while (sum > UINT16_MAX)
		sum = (sum & UINT16_MAX) + (sum >> 16);
	av_put(&field, ~sum, 2);
}

size_t av_envelope_write(const struct av_envelope *envelope, size_t length,
			 uint8_t to[AV_MAX_ENVELOPE_BYTES])
{
	size_t written = write_headers(envelope, length, 0, to);

	if (av_gid_is_ipv4(&envelope->dest))
		set_ipv4_checksum(to);
	return written;
}

void av_envelope_grh(const struct av_envelope *envelope, size_t length, struct ibv_grh *grh)
{
	uint8_t headers[AV_MAX_ENVELOPE_BYTES];
	size_t ip_bytes = av_envelope_write(envelope, length, headers) - UDP_BYTES;

	memset(grh, 0, sizeof(*grh));
	memcpy((uint8_t *)(grh + 1) - ip_bytes, headers, ip_bytes);
}

uint32_t av_icrc_begin(const struct av_envelope *envelope, size_t length, const uint8_t *headers,
		       size_t header_length, const void *rest, size_t rest_length)
{
	uint8_t covered[LEADING_ONES + AV_MAX_ENVELOPE_BYTES + AV_MAX_HEADER_BYTES];
	uint8_t *at = covered + LEADING_ONES;

	_Static_assert(sizeof(covered) <= AV_CRC_LEAD_BYTES, "the headers must fit in the lead");
	memset(covered, 0xff, LEADING_ONES);
	at += write_headers(envelope, length, UINT32_MAX, at);
	memcpy(at, headers, header_length);
	at[BTH_VARIANT_BYTE] = 0xff;
	return av_crc_behind(covered, (size_t)(at - covered) + header_length, rest, rest_length);
}

void av_icrc_store(uint8_t to[AV_ICRC_BYTES], uint32_t icrc)
{
	memcpy(to, &(uint32_t){htole32(icrc)}, AV_ICRC_BYTES);
}

static uint32_t icrc_of(const struct av_envelope *envelope, const uint8_t *bytes, size_t length)
{
	return av_icrc_begin(envelope, length, bytes, AV_BTH_BYTES, bytes + AV_BTH_BYTES,
			     length - AV_BTH_BYTES - AV_ICRC_BYTES);
}

void av_icrc_seal(const struct av_envelope *envelope, uint8_t *bytes, size_t length)
{
	av_icrc_store(bytes + length - AV_ICRC_BYTES, icrc_of(envelope, bytes, length));
}

/* x^(-8 * bytes), which undoes what that many bytes of input do to a difference in the register. */
static uint32_t rewinder(size_t bytes)
{
	static _Atomic uint32_t known[IPV4_BYTES + UDP_BYTES + AV_MAX_PACKET];
	uint32_t power = av_load(&known[bytes]);

	if (!power)
		av_store(&known[bytes], power = av_crc_power(-8 * (long)bytes));
	return power;
}

/*
 * A CRC is linear, so the difference between two ICRCs, wound back to the identification, is the
 * difference between the two identifications. Anything in its other 16 bits is damage.
 */
bool av_icrc_check(struct av_envelope *envelope, const uint8_t *bytes, size_t length)
{
	size_t behind_id = IPV4_BYTES - IPV4_ID_OFFSET + UDP_BYTES + length - AV_ICRC_BYTES;
	uint32_t difference;

	memcpy(&difference, bytes + length - AV_ICRC_BYTES, AV_ICRC_BYTES);
	difference = le32toh(difference) ^ icrc_of(envelope, bytes, length);
	if (!difference)
		return true;
	if (!av_gid_is_ipv4(&envelope->dest))
		return false;
	difference = av_crc_multiply(difference, rewinder(behind_id));
	if (difference > UINT16_MAX)
		return false;
	envelope->id ^= __builtin_bswap16((uint16_t)difference);
	return true;
}
