/* The kernel's interface under libibumad, where the tools do not reach. */
#include <fcntl.h>
#include <rdma/ib_user_mad.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "support/endpoint.h"
#include "wire/management.h"

#define HEADER sizeof(struct ib_user_mad_hdr)
#define SM_LID 0x1001
#define VENDOR_CLASS 0x09
#define NODE_RECORD 0x11
#define NODE_RECORD_BYTES 112
#define SA_HEADER 56

struct packet {
	struct ib_user_mad_hdr header;
	uint8_t mad[2 * AV_MAD_BYTES];
};

static int open_port(unsigned port)
{
	int fd = open(port == 1 ? "/dev/infiniband/umad0" : "/dev/infiniband/umad1", O_RDWR);

	assert_ok(ioctl(fd, IB_USER_MAD_ENABLE_PKEY));
	return fd;
}

/* The agent's number, or -1 with errno. */
static int add_agent(int fd, uint8_t class, uint64_t methods)
{
	struct ib_user_mad_reg_req2 agent = {.qpn = !av_class_is_subnet(class),
					     .mgmt_class = class,
					     .mgmt_class_version = 1,
					     .method_mask = {methods}};

	return ioctl(fd, IB_USER_MAD_REGISTER_AGENT2, &agent) ? -1 : (int)agent.id;
}

static struct packet request(uint16_t lid, uint8_t class, uint8_t method, uint16_t attribute)
{
	static _Atomic uint32_t transactions;
	struct packet packet = {{.timeout_ms = TIMEOUT_MS,
				 .qpn = htobe32(!av_class_is_subnet(class)),
				 .qkey = htobe32(AV_MAD_QKEY),
				 .lid = htobe16(lid)},
				{1, class, class == AV_CLASS_ADMINISTRATION ? 2 : 1, method}};

	av_set_field(packet.mad + AV_MAD_TRANSACTION, 8, ++transactions);
	av_set_field(packet.mad + AV_MAD_ATTRIBUTE, 2, attribute);
	return packet;
}

static void send_packet(int fd, struct packet packet)
{
	assert_int_equal(write(fd, &packet, HEADER + AV_MAD_BYTES), HEADER + AV_MAD_BYTES);
}

static struct packet receive_packet(int fd, size_t mad_bytes)
{
	struct packet packet;

	assert_true(is_readable(fd, TIMEOUT_MS));
	assert_int_equal(read(fd, &packet, sizeof(packet)), HEADER + mad_bytes);
	assert_int_equal(packet.header.length, HEADER + mad_bytes);
	return packet;
}

static void answer(int fd, struct packet packet)
{
	av_mad_make_response(packet.mad, 0);
	packet.header.qkey = htobe32(AV_MAD_QKEY);
	send_packet(fd, packet);
}

TEST_PAIR(umad__request_and_response_cross_between_processes)
{
	int fd = open_port(is_first(peer) ? 1 : 2);

	assert_ok(add_agent(fd, VENDOR_CLASS, is_first(peer) ? 0 : 1 << AV_METHOD_GET));
	barrier(peer);
	if (is_first(peer)) {
		send_packet(dup(fd), request(2, VENDOR_CLASS, AV_METHOD_GET, 7));
		expect_pattern(receive_packet(fd, AV_MAD_BYTES).mad + AV_MAD_DATA, 100, 1);
		send_packet(fd, request(2, VENDOR_CLASS, AV_METHOD_SET, 7));
		assert_int_equal(av_field(receive_packet(fd, AV_MAD_BYTES).mad + AV_MAD_STATUS, 2),
				 AV_MAD_UNSUPPORTED);
		return;
	}

	struct packet packet = receive_packet(fd, AV_MAD_BYTES);

	assert_int_equal(be16toh(packet.header.lid), 1);
	fill_pattern(packet.mad + AV_MAD_DATA, 100, 1);
	answer(fd, packet);
}

TEST(umad__unanswered_request_is_repeated_and_then_comes_back)
{
	int client = open_port(1), server = open_port(2);
	struct packet packet = request(2, VENDOR_CLASS, AV_METHOD_GET, 7);

	assert_ok(add_agent(client, VENDOR_CLASS, 0));
	assert_ok(add_agent(server, VENDOR_CLASS, 1 << AV_METHOD_GET));
	packet.header.timeout_ms = 5;
	packet.header.retries = 2;
	send_packet(client, packet);
	assert_int_equal(receive_packet(client, AV_MAD_HEADER_BYTES).header.status, ETIMEDOUT);
	for (int copy = 0; copy < 3; copy++)
		answer(server, receive_packet(server, AV_MAD_BYTES));
	assert_false(is_readable(server, 0));
	assert_false(is_readable(client, QUIET_MS));
}

TEST(umad__table_waits_for_a_buffer_that_holds_it)
{
	size_t table = SA_HEADER + 3 * NODE_RECORD_BYTES;
	int fd = open_port(1);
	struct packet packet;

	assert_ok(add_agent(fd, AV_CLASS_ADMINISTRATION, 0));
	send_packet(fd, request(SM_LID, AV_CLASS_ADMINISTRATION, AV_METHOD_GET_TABLE, NODE_RECORD));
	assert_errno(read(fd, &packet, HEADER) < 0, EINVAL);
	assert_errno(read(fd, &packet, HEADER + AV_MAD_BYTES) < 0, ENOSPC);
	assert_int_equal(packet.header.length, HEADER + table);
	packet = receive_packet(fd, table);
	assert_int_equal(av_field(packet.mad + table - NODE_RECORD_BYTES, 2), SM_LID);
	assert_ok(fcntl(fd, F_SETFL, O_NONBLOCK));
	assert_errno(read(fd, &packet, sizeof(packet)) < 0, EAGAIN);
}

static void serve_gets(struct peer *parent)
{
	assert_ok(add_agent(open_port(1), VENDOR_CLASS, 1 << AV_METHOD_GET));
	barrier(parent);
	idle_until_joined(parent);
}

TEST(umad__method_has_one_server_until_it_closes_or_dies)
{
	struct peer *rival = spawn(serve_gets);
	int fd = open_port(1);

	barrier(rival);
	assert_errno(add_agent(fd, VENDOR_CLASS, UINT64_MAX) < 0, EINVAL);
	assert_ok(add_agent(fd, VENDOR_CLASS, 1 << AV_METHOD_SET));
	kill_peer(rival);
	assert_int_equal(add_agent(fd, VENDOR_CLASS, 1 << AV_METHOD_GET), 1);
	assert_ok(close(fd));
	assert_ok(add_agent(open_port(1), VENDOR_CLASS, UINT64_MAX));
}

TEST(umad__refuses_what_linux_refuses)
{
	struct packet packet = request(9, VENDOR_CLASS, AV_METHOD_GET, 7);
	int fd = open_port(1);

	assert_errno(open("/dev/infiniband/umad2", O_RDWR) < 0, ENOENT);
	assert_errno(write(fd, &packet, HEADER + AV_MAD_BYTES) < 0, EIO);
	assert_errno(add_agent(fd, AV_CLASS_FIRST_WITH_OUI, 0) < 0, EINVAL);
	for (int agent = 0; agent < 32; agent++)
		assert_int_equal(add_agent(fd, VENDOR_CLASS, 0), agent);
	assert_errno(add_agent(fd, VENDOR_CLASS, 0) < 0, ENOMEM);
	assert_errno(ioctl(fd, IB_USER_MAD_ENABLE_PKEY) < 0, EINVAL);
	assert_errno(ioctl(fd, IB_USER_MAD_UNREGISTER_AGENT, &(uint32_t){32}) < 0, EINVAL);
	assert_errno(write(fd, &packet, HEADER + 8) < 0, EINVAL);
	assert_errno(write(fd, &packet, sizeof(packet)) < 0, EINVAL);
	send_packet(fd, packet);
	assert_errno(write(fd, &packet, HEADER + AV_MAD_BYTES) < 0, EINVAL);
}

TEST(umad__ethernet_port_has_no_subnet_management, .env = "ANYVERBS_LINK=roce")
{
	assert_errno(add_agent(open_port(1), AV_CLASS_DIRECTED, 0) < 0, EPROTONOSUPPORT);
}

#define ONE_OF(...) \
	((const uint16_t[]){__VA_ARGS__}[random_below(AV_COUNT(((const uint16_t[]){__VA_ARGS__})))])

TEST(umad__each_random_request_is_answered_or_comes_back)
{
	static _Alignas(8) uint8_t buffer[1 << 16];
	const struct ib_user_mad_hdr *header = (void *)buffer;
	unsigned answered = 0, requests = 2000;
	int fd = open_port(1);

	assert_ok(add_agent(fd, VENDOR_CLASS, 0));
	for (unsigned i = 0; i < requests; i++) {
		struct packet packet = request(
			ONE_OF(0, 1, 2, 3, SM_LID, SM_LID, SM_LID + 1, 0xffff),
			ONE_OF(0x01, 0x03, 0x04, 0x32, 0x81), ONE_OF(1, 1, 2, 0x12, 0x15),
			ONE_OF(1, 0x10, 0x11, 0x12, 0x14, 0x15, 0x19, 0x1d, 0x20, 0x35, 0x38));

		packet.header.timeout_ms = 1;
		packet.mad[7] = (uint8_t)ONE_OF(0, 1, 2, 3, 63, 255); /* the hops of a route */
		for (size_t at = AV_MAD_MODIFIER; at < AV_MAD_BYTES; at++)
			packet.mad[at] = (uint8_t)ONE_OF(0, 0, 0, 1, 2, 254, 255);
		send_packet(fd, packet);
	}
	for (unsigned i = 0; i < requests; i++) {
		assert_true(is_readable(fd, TIMEOUT_MS));
		assert_true(read(fd, buffer, sizeof(buffer)) > (ssize_t)HEADER);
		assert_true(av_mad_is_response(buffer + HEADER) == !header->status);
		answered += !header->status;
	}
	assert_in_range(answered, requests / 4, requests - 1);
	assert_false(is_readable(fd, QUIET_MS));
}

TEST(umad__leaves_the_programs_own_pipes_alone)
{
	int ends[2];

	open_port(1);
	assert_ok(pipe(ends));
	for (unsigned value = 0; value <= UINT8_MAX; value++) {
		uint8_t bytes[8] = {(uint8_t)value};

		assert_int_equal(write(ends[1], bytes, 1), 1);
		assert_int_equal(read(ends[0], bytes, sizeof(bytes)), 1);
		assert_int_equal(bytes[0], value);
	}
	assert_errno(write(ends[0], "", 1) < 0, EBADF);
	assert_errno(ioctl(ends[0], IB_USER_MAD_ENABLE_PKEY) < 0, ENOTTY);
}
