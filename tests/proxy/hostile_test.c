/* Clients and peers that die, stop or talk nonsense, beside a pair that must not notice. */
#include <scif.h>
#include <stdio.h>
#include <string.h>

#include "plain_peer.h"
#include "scif/proxy/protocol.h"
#include "scif/proxy/wire.h"
#include "support/endpoint.h"

struct bystanders {
	struct side a, b;
	unsigned threads, descriptors;
};

static unsigned count_in_proxy(const struct bystanders *pair, const char *directory)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", pair->a.proxy->pid, directory);
	return count_entries(path);
}

static struct bystanders start_bystanders(void)
{
	struct bystanders pair = {.a = open_side(start_proxy(AVP_PORT, NULL), AVP_PORT)};

	pair.b = connect_here(&pair.a, RDMA_PORT + 100);
	expect_working_pair(&pair.a, &pair.b);
	pair.threads = count_in_proxy(&pair, "task");
	/* Each of the two takes a descriptor when it first wakes the other, which may come later.
	 */
	pair.descriptors = count_in_proxy(&pair, "fd") + 2;
	return pair;
}

static void expect_unharmed(struct bystanders *pair)
{
	expect_working_pair(&pair->a, &pair->b);
	wait_until(count_in_proxy(pair, "task") <= pair->threads &&
		   count_in_proxy(pair, "fd") <= pair->descriptors);
	avp_close(pair->a.client);
	avp_close(pair->b.client);
	kill_peer(pair->a.proxy);
}

static void flood_itself(struct peer *parent)
{
	struct side a = open_side(NULL, AVP_PORT),
		    b = connect_here(&a, (uint16_t)hear_number(parent));

	for (int i = 0; i < AVP_QUEUE_DEPTH; i++)
		post_send(&a, request_for(&a, AVP_WRITE, 0, REGION_BYTES));
	post_recv(&b, 0, 0, 8);
	barrier(parent);
	idle_until_joined(parent);
}

TEST(client__that_stops_and_dies_in_mid_transfer, .each = EACH_MEMORY)
{
	struct bystanders pair = start_bystanders();

	for (unsigned round = 0; round < 2; round++) {
		struct peer *victim = spawn(flood_itself);

		tell_number(victim, RDMA_PORT + round);
		barrier(victim);
		stop_peer(victim);
		expect_working_pair(&pair.a, &pair.b);
		kill_peer(victim);
	}
	expect_unharmed(&pair);
}

static void say(scif_epd_t epd, struct command command)
{
	scif_send(epd, &command, sizeof(command), SCIF_SEND_BLOCK);
}

static struct notice next_notice(scif_epd_t epd)
{
	struct notice notice;

	assert_int_equal(scif_recv(epd, &notice, sizeof(notice), SCIF_RECV_BLOCK), sizeof(notice));
	return notice;
}

static void expect_dropped(scif_epd_t epd)
{
	assert_int_equal(scif_poll(&(struct scif_pollepd){epd, 0, 0}, 1, TIMEOUT_MS), 1);
}

static struct command random_command(void)
{
	struct command command;

	fill_pattern(&command, sizeof(command), random_number());
	command.kind = (uint32_t)random_below(POST_RECV + 2);
	command.subject = (uint32_t)random_below(2);
	/* An address family that is none, so that nothing leaves this host. */
	if (command.kind == LISTEN || command.kind == CONNECT)
		command.address.any.sa_family = AF_UNSPEC;
	if (command.kind == REGISTER)
		command.registration.access %= 4;
	if (command.kind >= POST_SEND) {
		command.request.sge_count %= AVP_MAX_SGE + 2;
		command.request.opcode %= 5;
	}
	return command;
}

TEST(client__that_sends_random_commands)
{
	struct bystanders pair = start_bystanders();

	for (int round = 0; round < 20; round++) {
		struct side rogue = open_side(pair.a.proxy, AVP_PORT),
			    victim = connect_here(&rogue, RDMA_PORT + round);

		for (int i = 0; i < 20; i++)
			say(avp_fd(rogue.client), random_command());
		say(avp_fd(rogue.client), (struct command){0});
		expect_dropped(avp_fd(rogue.client));
		expect(&victim, AVP_DISCONNECTED, AVP_SUCCESS);
		avp_close(rogue.client);
		avp_close(victim.client);
	}
	expect_stderr(pair.a.proxy, "dropped after command");
	expect_unharmed(&pair);
}

TEST(client__that_lies_about_its_windows_or_overfills_a_queue)
{
	struct bystanders pair = start_bystanders();
	struct side rogue = open_side(pair.a.proxy, AVP_PORT),
		    first = connect_here(&rogue, RDMA_PORT);
	scif_epd_t epd = avp_fd(rogue.client);

	say(epd, (struct command){REGISTER, .registration = {(uintptr_t)rogue.memory, MIB, 0, 0}});
	rogue.key = next_notice(epd).subject;
	send_and_expect(&rogue, request_for(&rogue, AVP_SEND, 0, MIB), AVP_LOC_PROT_ERR);

	struct side second = connect_here(&rogue, RDMA_PORT + 1);

	for (int i = 0; i <= AVP_QUEUE_DEPTH; i++)
		say(epd, (struct command){POST_RECV, (uint32_t)rogue.connection, .request = {0}});
	expect_dropped(epd);
	expect_stderr(pair.a.proxy, "a full queue");
	avp_close(rogue.client);
	avp_close(first.client);
	avp_close(second.client);
	expect_unharmed(&pair);
}

TEST(client__that_never_reads_is_no_longer_heard)
{
	struct bystanders pair = start_bystanders();
	struct command hello = {.kind = HELLO, .subject = PROTOCOL_VERSION + 1};
	struct scif_pollepd polled = {scif_open(), SCIF_POLLOUT, 0};
	size_t sent = 0;

	assert_true(scif_connect(polled.epd, &(struct scif_portID){0, AVP_PORT}) > 0);
	while (scif_poll(&polled, 1, 200) == 1) {
		size_t at = sent % sizeof(hello);

		sent += (size_t)scif_send(polled.epd, (char *)&hello + at,
					  (int)(sizeof(hello) - at), 0);
		assert_in_range(sent, 1, 5000 * sizeof(hello));
	}
	expect_working_pair(&pair.a, &pair.b);
	assert_int_equal(next_notice(polled.epd).error, EPROTO);
	assert_ok(scif_close(polled.epd));
	expect_unharmed(&pair);
}

TEST(peer__that_announces_nonsense)
{
	const struct packet packets[] = {
		{.kind = 99},
		{ACK, .placed = 1},
		{SEGMENT, .opcode = AVP_SEND, .total = 8, .length = 9},
		{SEGMENT, .opcode = AVP_SEND, .total = 16, .position = 8, .length = 8},
		{SEGMENT, .opcode = AVP_SEND, .total = MIB, .length = MIB},
		{SEGMENT, .opcode = AVP_SEND, .total = 8, .length = 8, .source_key = 1},
		{SEGMENT, .opcode = IBV_WR_ATOMIC_CMP_AND_SWP},
		{SEGMENT, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD},
		{SEGMENT, .opcode = IBV_WR_SEND_WITH_INV},
	};
	struct bystanders pair = start_bystanders();
	struct side victim = open_side(pair.a.proxy, AVP_PORT);

	for (size_t i = 0; i < sizeof(packets) / sizeof(*packets); i++) {
		struct plain_peer rogue = connect_plainly(&victim, RDMA_PORT + i, true);

		post_recv(&victim, 1, 0, MIB);
		assert_errno(avp_deregister(victim.client, 0),
			     EINVAL); /* so the receive has arrived */
		plain_receive(&rogue, 100, sizeof(*packets));
		memcpy(rogue.memory, &packets[i], sizeof(*packets));
		plain_send(&rogue, sizeof(*packets), IBV_WC_SUCCESS);
		expect(&victim, AVP_RECEIVED, AVP_WR_FLUSH_ERR);
		expect(&victim, AVP_DISCONNECTED, AVP_SUCCESS);
	}
	expect_filled(victim.memory, MIB, 0);
	avp_close(victim.client);
	expect_unharmed(&pair);
}
