/* The packet codec and the ICRC, against known answers and against what Soft-RoCE sent. */
#include <glob.h>
#include <isa-l/crc.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "link/roce/allow.h"
#include "roce/address.h"
#include "wire/bytes.h"
#include "wire/envelope.h"
#include "wire/train.h"

#define PCAP_HEADER 24
#define ETHERNET_HEADER 14
#define UDP_HEADER 8

static size_t from_hex(const char *text, uint8_t *bytes)
{
	size_t length = strlen(text) / 2;

	for (size_t i = 0; i < length; i++)
		bytes[i] = strtoul((char[]){text[2 * i], text[2 * i + 1], 0}, NULL, 16);
	return length;
}

static struct av_envelope between(const char *source, const char *dest)
{
	return (struct av_envelope){gid_of(source), gid_of(dest), .source_port = 0xc000};
}

static void expect_sealed_as(struct av_envelope envelope, const char *hex)
{
	uint8_t expected[64], bytes[64] = {0};
	size_t length = from_hex(hex, expected);

	memcpy(bytes, expected, length - AV_ICRC_BYTES);
	av_icrc_seal(&envelope, bytes, length);
	assert_memory_equal(bytes, expected, length);
}

TEST(crc__agrees_with_the_library_at_every_length)
{
	static uint8_t bytes[AV_MAX_PACKET + 32];

	fill_pattern(bytes, sizeof(bytes), 1);
	for (size_t length = 0; length <= AV_MAX_PACKET; length++) {
		const uint8_t *start = bytes + random_below(32);
		uint32_t before = (uint32_t)random_number();

		assert_int_equal(av_crc(before, start, length),
				 crc32_gzip_refl(before, start, length));
	}
}

TEST(crc__of_a_copy_covers_its_lead)
{
	static uint8_t whole[AV_MAX_PACKET], copy[AV_MAX_PACKET];

	fill_pattern(whole, sizeof(whole), 1);
	for (size_t lead = 4; lead <= 32; lead++) {
		for (size_t length = 0; length <= AV_MAX_PAYLOAD; length += 64) {
			uint32_t before = (uint32_t)random_number();

			memset(mempcpy(copy, whole, lead), 0xa5, sizeof(copy) - lead);
			assert_int_equal(av_crc_copy(before, copy, lead, whole + lead, length),
					 crc32_gzip_refl(before, whole, lead + length));
			assert_memory_equal(copy, whole, lead + length);
			assert_int_equal(copy[lead + length], 0xa5);
		}
	}
}

TEST(icrc__known_answers)
{
	struct av_envelope ipv4 = between("192.0.2.1", "192.0.2.2");

	expect_sealed_as(ipv4, "0430ffff000000118000000168656c6c6f000000c750cfc1");
	expect_sealed_as(ipv4, "1100ffff00000012000000011f00000122ba02a4");
	expect_sealed_as(between("2001:db8::1", "2001:db8::2"),
			 "0430ffff000000118000000168656c6c6f0000001330f602");
}

TEST(icrc__finds_the_identification_and_still_sees_damage)
{
	struct av_envelope sent = between("192.0.2.1", "192.0.2.2"), seen;
	uint8_t bytes[AV_MAX_PACKET];
	unsigned missed = 0;

	for (unsigned round = 0; round < 5000; round++) {
		size_t length = 16 + random_below(AV_MAX_PACKET - 16);

		fill_pattern(bytes, length, round);
		sent.id = random_number();
		av_icrc_seal(&sent, bytes, length);
		seen = between("192.0.2.1", "192.0.2.2");
		assert_true(av_icrc_check(&seen, bytes, length));
		assert_int_equal(seen.id, sent.id);
		bytes[5 + random_below(length - 5)] ^= 1 + random_below(255);
		missed += av_icrc_check(&seen, bytes, length);
	}
	assert_in_range(missed, 0, 2); /* one in 65,536 may pass */
}

#define TRAIN 8

/* Gives the length of each packet. Their PSNs wrap round. */
static size_t write_train(uint8_t opcode, struct av_envelope envelope, uint8_t *bytes)
{
	struct av_packet packet = {opcode,          .dest_qp = 7,   .psn = 0xfffffd,
				   .rkey = 9,       .length = 256,  .dma_length = 256,
				   .address = 4096, .srq_number = 5};
	size_t length = av_packet_length(&packet);
	struct av_template template;

	av_template_init(&template, &packet);
	fill_pattern(bytes, TRAIN * length, opcode);
	for (uint32_t i = 0; i < TRAIN; i++, envelope.id++) {
		uint8_t plain[AV_MAX_HEADER_BYTES], *at = bytes + i * length;

		av_template_write(&template, i, at);
		assert_memory_equal(at, plain, av_packet_write(&packet, plain));
		av_icrc_seal(&envelope, at, length);
		packet.psn++;
		packet.address += packet.length;
	}
	return length;
}

TEST(train__ends_at_any_change_in_a_header)
{
	static uint8_t bytes[TRAIN * AV_MAX_PACKET];
	unsigned opcodes = 0;
	struct av_train train;

	for (unsigned opcode = 0; opcode <= UINT8_MAX; opcode++) {
		if (!av_opcode_forms_trains(opcode))
			continue;
		size_t length = write_train(opcode, between("192.0.2.1", "192.0.2.2"), bytes);

		opcodes++;
		assert_true(av_train_parse(&train, bytes, length, TRAIN));
		assert_int_equal(train.count, TRAIN);
		for (size_t at = 0; bytes + at != train.first.payload; at++) {
			bytes[5 * length + at] ^= 0x80;
			assert_true(av_train_parse(&train, bytes, length, TRAIN));
			assert_int_equal(train.count, at == 8 ? TRAIN : 5); /* 8 asks for an ACK */
			assert_int_equal(av_train_packet(&train, train.count - 1).ack_request,
					 at == 8);
			bytes[5 * length + at] ^= 0x80;
		}
	}
	assert_int_equal(opcodes, 4 + 3 + 4); /* RC, UC and XRC */
}

TEST(icrc__of_a_run_stops_at_the_damaged_packet)
{
	static uint8_t bytes[TRAIN * AV_MAX_PACKET];
	struct av_envelope sent = between("192.0.2.1", "192.0.2.2"), seen = sent;

	sent.id = 0xfffe;
	size_t length = write_train(AV_OP_RESPONSE_MIDDLE, sent, bytes);

	assert_int_equal(av_icrc_check_run(&seen, bytes, length, TRAIN), TRAIN);
	bytes[6 * length + 100] ^= 1;
	assert_int_equal(av_icrc_check_run(&seen, bytes, length, TRAIN), 6);
}

TEST(parse__inverts_write_and_refuses_every_truncation)
{
	for (unsigned opcode = 0; opcode <= UINT8_MAX; opcode++) {
		uint8_t bytes[AV_MAX_PACKET] = {0}, again[AV_MAX_HEADER_BYTES];
		struct av_packet packet, parsed;

		fill_pattern(&packet, sizeof(packet), opcode);
		packet.opcode = opcode;
		packet.solicited = packet.ack_request = opcode % 2;
		packet.masks.big_endian = packet.length = 0;

		size_t headers = av_packet_write(&packet, bytes), length = headers + AV_ICRC_BYTES;

		assert_int_equal(av_packet_parse(&parsed, bytes, length),
				 !!av_opcode_traits(opcode));
		if (!av_opcode_traits(opcode))
			continue;
		assert_int_equal(av_packet_write(&parsed, again), headers);
		assert_memory_equal(again, bytes, headers);
		while (length--)
			assert_false(av_packet_parse(&parsed, bytes, length));
	}
}

/* The identification is withheld, as a UDP socket withholds it. */
static void check_captured(const uint8_t *ip)
{
	bool ipv4 = ip[0] >> 4 == 4;
	const uint8_t *udp = ip + (ipv4 ? 20 : 40), *bytes = udp + UDP_HEADER;
	struct av_envelope envelope = {.source_port = av_field(udp, 2)};
	size_t length = av_field(udp + 4, 2) - UDP_HEADER;
	uint8_t headers[AV_MAX_HEADER_BYTES];
	struct av_packet packet;

	memcpy(&envelope.source, ip + 8, 2 * sizeof(union ibv_gid));
	if (ipv4) {
		envelope.source = av_gid_from_ipv4(ip + 12);
		envelope.dest = av_gid_from_ipv4(ip + 16);
	}
	assert_true(av_packet_parse(&packet, bytes, length));
	assert_true(av_icrc_check(&envelope, bytes, length));
	assert_int_equal(envelope.id, ipv4 ? av_field(ip + 4, 2) : 0);
	assert_memory_equal(headers, bytes, av_packet_write(&packet, headers));
}

TEST(parse__every_packet_that_soft_roce_sent)
{
	static uint8_t frame[UINT16_MAX];
	char pattern[PATH_MAX];
	unsigned packets = 0;
	uint32_t record[4];
	glob_t files;

	snprintf(pattern, sizeof(pattern), "%s/tests/roce/captures/*.pcap",
		 getenv("AV_SOURCE_DIR"));
	assert_ok(glob(pattern, 0, NULL, &files));
	for (size_t i = 0; i < files.gl_pathc; i++) {
		FILE *file = fopen(files.gl_pathv[i], "rb");

		assert_ok(fseek(file, PCAP_HEADER, SEEK_SET));
		for (; fread(record, sizeof(record), 1, file); packets++) {
			assert_int_equal(fread(frame, record[2], 1, file), 1);
			check_captured(frame + ETHERNET_HEADER);
		}
		fclose(file);
	}
	globfree(&files);
	assert_int_equal(packets, 189);
}

static bool allows(const char *text, const char *address)
{
	union ibv_gid gid = gid_of(address);
	struct av_allow_list list;

	assert_ok(av_allow_parse(text, &list));
	return av_allowed(&list, &gid);
}

TEST(allow__matches_by_prefix_and_family)
{
	assert_true(allows(NULL, "192.0.2.1"));
	assert_true(allows("198.51.100.7,192.0.2.0/25", "192.0.2.127"));
	assert_false(allows("198.51.100.7,192.0.2.0/25", "192.0.2.128"));
	assert_false(allows("198.51.100.7", "198.51.100.6"));
	assert_true(allows("2001:db8::/33", "2001:db8:7fff::1"));
	assert_false(allows("2001:db8::/33", "2001:db8:8000::1"));
	assert_false(allows("0.0.0.0/0", "2001:db8::1"));
	assert_false(allows("::/0", "192.0.2.1"));
}

TEST(allow__refuses_what_is_no_prefix)
{
	static const char *const bad[] = {"192.0.2.0/33", "::/129",     "host",
					  "192.0.2.1,",   "192.0.2.0/", "192.0.2.0/-1"};
	struct av_allow_list list;

	for (size_t i = 0; i < AV_COUNT(bad); i++)
		assert_int_equal(av_allow_parse(bad[i], &list), EINVAL);
	expect_stderr(NULL, "--allow");
}
