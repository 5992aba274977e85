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

/*
 * A CRC is linear, so a change to the input is a change to the register. These are the changes at
 * the start of the BTH for each byte of the identification, and for the BTH's variant byte.
 */
static uint32_t by_id_high[256], by_id_low[256], by_variant[256];

static void tabulate(uint32_t table[256], long bytes_ahead)
{
	uint32_t power = av_crc_power(8 * bytes_ahead);

	for (uint32_t bit = 1; bit < 256; bit *= 2) {
		table[bit] = av_crc_multiply(power, bit);
		for (uint32_t lower = 1; lower < bit; lower++)
			table[bit | lower] = table[bit] ^ table[lower];
	}
}

__attribute__((constructor)) static void tabulate_changes(void)
{
	tabulate(by_id_high, IPV4_BYTES - IPV4_ID_OFFSET + UDP_BYTES);
	tabulate(by_id_low, IPV4_BYTES - IPV4_ID_OFFSET + UDP_BYTES - 1);
	tabulate(by_variant, -BTH_VARIANT_BYTE);
}

static uint32_t change_by_id(const struct av_envelope *envelope)
{
	if (!av_gid_is_ipv4(&envelope->dest))
		return 0;
	return by_id_high[envelope->id >> 8] ^ by_id_low[envelope->id & UINT8_MAX];
}

uint32_t av_icrc_seed(const struct av_envelope *envelope, size_t length)
{
	uint8_t covered[LEADING_ONES + AV_MAX_ENVELOPE_BYTES];
	size_t written = write_headers(envelope, length, UINT32_MAX, covered + LEADING_ONES);

	memset(covered, 0xff, LEADING_ONES);
	return av_crc(0, covered, LEADING_ONES + written) ^ change_by_id(envelope);
}

/* The variant byte counts as all ones. */
uint32_t av_icrc_start(uint32_t seed, const struct av_envelope *envelope, const uint8_t *bth)
{
	return seed ^ change_by_id(envelope) ^ by_variant[bth[BTH_VARIANT_BYTE] ^ UINT8_MAX];
}

void av_icrc_store(uint8_t to[AV_ICRC_BYTES], uint32_t icrc)
{
	memcpy(to, &(uint32_t){htole32(icrc)}, AV_ICRC_BYTES);
}

static uint32_t icrc_of(uint32_t seed, const struct av_envelope *envelope, const uint8_t *bytes,
			size_t length)
{
	return av_crc(av_icrc_start(seed, envelope, bytes), bytes, length - AV_ICRC_BYTES);
}

void av_icrc_seal(const struct av_envelope *envelope, uint8_t *bytes, size_t length)
{
	av_icrc_store(bytes + length - AV_ICRC_BYTES,
		      icrc_of(av_icrc_seed(envelope, length), envelope, bytes, length));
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
static bool is_intact(uint32_t seed, struct av_envelope *envelope, const uint8_t *bytes,
		      size_t length)
{
	size_t behind_id = IPV4_BYTES - IPV4_ID_OFFSET + UDP_BYTES + length - AV_ICRC_BYTES;
	uint32_t difference;

	memcpy(&difference, bytes + length - AV_ICRC_BYTES, AV_ICRC_BYTES);
	difference = le32toh(difference) ^ icrc_of(seed, envelope, bytes, length);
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

bool av_icrc_check(struct av_envelope *envelope, const uint8_t *bytes, size_t length)
{
	return av_icrc_check_run(envelope, bytes, length, 1);
}

/* GSO numbers its packets one after the other, so that is the first guess. */
uint32_t av_icrc_check_run(struct av_envelope *envelope, const uint8_t *bytes, size_t length,
			   uint32_t count)
{
	uint32_t seed = av_icrc_seed(envelope, length), intact = 0;

	while (is_intact(seed, envelope, bytes + intact * length, length) && ++intact < count)
		envelope->id++;
	return intact;
}
