/* IB CM between hosts: Linux's bytes, loss, duplicates, silence and floods. */
#include "timing/scheduler.h"
#include "wire.h"

#include <malloc.h>
#include <stdio.h>

#include "support/harness.h"

#define count_of(end, name) ((end)->events[AV_CM_EVENT_##name])

/* From rping between two Soft-RoCE devices of Linux 6.1, without the zeros at the end. */
static const char linux_req[] =
	"010702030000000000000002c9a272ca0010000000000000ca72a2c9000000000000000001061c0650540aff"
	"fe4d000300000000000000000000190100000001000000a097445ba7ffff37f0ffffffff0000000000000000"
	"0000ffff0a4d000300000000000000000000ffff0a4d00025784100000400098000000000000000000000000"
	"00000000000000000000000000000000000000000000000000000000000000000040b0650000000000000000"
	"000000000a4d00030000000000000000000000000a4d0002";
static const char linux_rep[] =
	"010702030000000000000002c9a272ca0013000000000000bfe79f41ca72a2c90000000000001a0000000000"
	"4d71e000010178e050540afffe4d0002";
static const char linux_dreq[] =
	"010702030000000000000002c9a272ca0015000000000000ca72a2c9bfe79f4100001a";

static struct av_cm_message decode_and_compare(const char *hex)
{
	uint8_t mad[AV_MAD_BYTES] = {0}, again[AV_MAD_BYTES];
	struct av_cm_message message;

	for (size_t i = 0; hex[2 * i]; i++)
		assert_int_equal(sscanf(hex + 2 * i, "%2hhx", &mad[i]), 1);
	assert_true(av_cm_decode(mad, &message));
	av_cm_encode(&message, again);
	assert_memory_equal(again, mad, AV_MAD_BYTES);
	return message;
}

TEST(codec__agrees_with_linux)
{
	struct av_cm_message req = decode_and_compare(linux_req);
	struct av_cm_message rep = decode_and_compare(linux_rep);
	struct av_cm_address source, destination;

	assert_int_equal(req.space, RDMA_PS_TCP);
	assert_int_equal(req.port, 7174);
	assert_int_equal(req.qp_number, 0x19);
	assert_int_equal(req.psn, 0x97445b);
	assert_int_equal(req.mtu, IBV_MTU_1024);
	assert_int_equal(req.recipient_timeout, 20);
	assert_true(av_cm_get_ip_header(req.private_data, &source, &destination));
	assert_string_equal(av_cm_address_text(&source).text, "10.77.0.3:45157");
	assert_int_equal(rep.recipient_id, req.sender_id);
	assert_int_equal(rep.psn, 0x4d71e0);
	assert_int_equal(rep.rnr_retry_count, 7);
	assert_int_equal(decode_and_compare(linux_dreq).qp_number, rep.qp_number);
}

struct datagram {
	uint8_t mad[AV_MAD_BYTES];
	struct av_cm_message message;
};

/* The only datagram on the wire. */
static struct datagram intercept(enum av_cm_kind kind)
{
	struct datagram datagram;

	assert_int_equal(wire.count, 1);
	wire_take(0, datagram.mad);
	assert_true(av_cm_decode(datagram.mad, &datagram.message));
	assert_int_equal(datagram.message.kind, kind);
	return datagram;
}

static struct datagram relay(enum av_cm_kind kind)
{
	struct datagram datagram = intercept(kind);

	wire_inject(datagram.mad);
	return datagram;
}

static void accept_request(struct end *end)
{
	struct av_cm_terms terms = wire_terms(end);

	assert_ok(av_cm_accept(end->id, &terms));
}

static struct end *start(uint16_t space)
{
	wire_reset();
	wire_listen(space);
	return wire_connect(space);
}

static struct end *establish(void)
{
	struct end *client = start(RDMA_PS_TCP);

	relay(AV_CM_REQ);
	accept_request(client + 1);
	relay(AV_CM_REP);
	assert_ok(av_cm_accept(client->id, NULL));
	relay(AV_CM_RTU);
	return client;
}

/* Returns how many seconds passed, with the wire cut, until the event came. */
static unsigned seconds_until(const unsigned *event)
{
	unsigned tenths = 0;

	for (; !*event && tenths < 20000; tenths++, wire.count = 0)
		wire_pass_time(AV_SECOND / 10);
	return tenths / 10;
}

TEST(duplicates__get_the_same_answer)
{
	struct end *client = start(RDMA_PS_TCP), *server = client + 1;
	struct datagram req = relay(AV_CM_REQ);

	wire_inject(req.mad);
	relay(AV_CM_MRA);
	accept_request(server);
	struct datagram rep = intercept(AV_CM_REP);

	wire_inject(req.mad);
	assert_memory_equal(relay(AV_CM_REP).mad, rep.mad, AV_MAD_BYTES);
	assert_ok(av_cm_accept(client->id, NULL));
	intercept(AV_CM_RTU);
	wire_inject(rep.mad);
	relay(AV_CM_RTU);
	assert_ok(av_cm_disconnect(client->id));
	struct datagram dreq = relay(AV_CM_DREQ);

	wire_destroy(server);
	intercept(AV_CM_DREP);
	wire_pass_time(60 * AV_SECOND);
	wire.count = 0;
	wire_inject(dreq.mad);
	relay(AV_CM_DREP);
	assert_int_equal(wire.end_count, 3);
	assert_int_equal(count_of(server, ESTABLISHED), 1);
	assert_int_equal(count_of(client, DISCONNECTED), 1);
	assert_ok(client->status);
}

TEST(duplicates__of_a_rejected_request_are_not_new)
{
	struct end *client = start(RDMA_PS_TCP);
	struct datagram req = relay(AV_CM_REQ);

	wire_destroy(client + 1);
	intercept(AV_CM_REJ);
	wire_inject(req.mad);
	relay(AV_CM_REJ);
	assert_int_equal(wire.end_count, 3);
	assert_int_equal(client->status, AV_CM_REJ_CONSUMER);
}

TEST(duplicates__of_a_datagram_request)
{
	struct end *client = start(RDMA_PS_UDP);
	struct datagram req = relay(AV_CM_SIDR_REQ);

	accept_request(client + 1);
	intercept(AV_CM_SIDR_REP);
	wire_inject(req.mad);
	wire_inject(relay(AV_CM_SIDR_REP).mad);
	assert_int_equal(count_of(client, ESTABLISHED), 1);
	assert_int_equal(client->peer_qp, wire_terms(client + 1).qp_number);
}

TEST(silence__ends_when_linux_would_give_up)
{
	struct end *client = start(RDMA_PS_TCP);

	assert_int_equal(seconds_until(&count_of(client, UNREACHABLE)), 68);
	assert_int_equal(client->status, -ETIMEDOUT);
	assert_int_equal(wire.last_report, AV_CAUSE_CM_UNANSWERED);
}

TEST(silence__after_an_acknowledgement_may_be_longer)
{
	struct end *client = start(RDMA_PS_TCP);

	wire_inject(relay(AV_CM_REQ).mad);
	relay(AV_CM_MRA);
	assert_int_equal(seconds_until(&count_of(client, UNREACHABLE)), 1099);
}

TEST(silence__still_ends_a_disconnection)
{
	struct end *client = establish();

	assert_ok(av_cm_disconnect(client->id));
	assert_in_range(seconds_until(&count_of(client, DISCONNECTED)), 1, 100);
	assert_int_equal(wire.last_report, AV_CAUSE_CM_DISCONNECT_UNANSWERED);
}

TEST(silence__with_icmp_is_a_rejection)
{
	struct end *client = start(RDMA_PS_TCP);

	wire.refused = true;
	assert_int_equal(seconds_until(&count_of(client, REJECTED)), 0);
	assert_int_equal(client->status, AV_CM_REJ_NO_LISTENER);
}

static void inject_message(const struct av_cm_message *message)
{
	uint8_t mad[AV_MAD_BYTES];

	av_cm_encode(message, mad);
	wire_inject(mad);
}

static void expect_refusal(struct av_cm_message request, enum av_cm_reason reason)
{
	inject_message(&request);
	assert_int_equal(intercept(AV_CM_REJ).message.reason, reason);
}

TEST(request__that_cannot_be_served)
{
	start(RDMA_PS_TCP);
	struct av_cm_message good = intercept(AV_CM_REQ).message, bad[4] = {good, good, good, good};

	bad[0].port++;
	expect_refusal(bad[0], AV_CM_REJ_NO_LISTENER);
	bad[1].private_data[AV_CM_IP_HEADER_BYTES - 1]++; /* not the address that it was sent to */
	expect_refusal(bad[1], AV_CM_REJ_NO_LISTENER);
	bad[2].transport = AV_CM_UC;
	expect_refusal(bad[2], AV_CM_REJ_TRANSPORT);
	bad[3].mtu = 0;
	expect_refusal(bad[3], AV_CM_REJ_MTU);
	assert_int_equal(wire.end_count, 2);
}

TEST(request__that_the_other_host_cannot_serve)
{
	struct end *client = start(RDMA_PS_TCP);
	struct av_cm_message request = intercept(AV_CM_REQ).message;

	request.mtu = 0;
	inject_message(&request);
	relay(AV_CM_REJ);
	assert_int_equal(client->status, AV_CM_REJ_MTU);
	assert_int_equal(wire.last_report, AV_CAUSE_CM_REJECTED);
}

/* Lets a request find no listener every 100 ms, and counts how often it is repeated, up to 10. */
static unsigned count_repeats(struct end *client)
{
	unsigned repeats = 0;

	for (; repeats < 10; repeats++) {
		relay(AV_CM_REQ);
		relay(AV_CM_REJ);
		if (count_of(client, REJECTED))
			break;
		wire_pass_time(100 * AV_MILLISECOND);
	}
	return repeats;
}

/* Only a server on this host can be observed. */
static struct end *connect_on_this_host(void)
{
	struct end *client = wire_connect(RDMA_PS_TCP);

	client->id->path.remote = false;
	return client;
}

TEST(request__waits_for_a_listener_without_a_cpu_but_not_for_one_asleep)
{
	wire_reset();
	struct av_cm_id *server = av_cm_create(RDMA_PS_TCP, 0, NULL);

	assert_ok(
		av_cm_bind(server, &(struct av_cm_address){.family = AF_INET, .port = WIRE_PORT}));
	/* One to begin the wait, two samples, and the last try. */
	assert_int_equal(count_repeats(connect_on_this_host()), 3);
	late_side = WITHOUT_CPU;
	struct end *client = connect_on_this_host();

	assert_int_equal(count_repeats(client), 10);
	assert_ok(av_cm_listen(server));
	relay(AV_CM_REQ);
	assert_int_equal(count_of(client + 1, CONNECT_REQUEST), 1);
	assert_int_equal(av_tolerance_uses(AV_LATE_LISTENER), 2);
}

/* Returns the client. Its server stays connected, and no longer listens. */
static struct end *outlive_the_listener(void)
{
	struct end *client = establish();

	wire_destroy(client - 1);
	return client;
}

TEST(request__just_before_the_server_listens_again)
{
	outlive_the_listener();
	struct end *stream = wire_connect(RDMA_PS_TCP);

	/* A server on another host cannot be observed: 250 ms, and the last try. */
	assert_int_equal(count_repeats(stream), 4);

	struct end *datagrams = wire_connect(RDMA_PS_UDP);

	relay(AV_CM_SIDR_REQ);
	relay(AV_CM_SIDR_REP);
	struct end *listener = wire_listen(RDMA_PS_UDP);

	wire_pass_time(AV_SECOND);
	relay(AV_CM_SIDR_REQ);
	assert_int_equal(count_of(datagrams, UNREACHABLE), 0);
	assert_int_equal(count_of(listener + 1, CONNECT_REQUEST), 1);
}

TEST(request__is_refused_at_once_after_parting_from_the_server)
{
	assert_ok(av_cm_disconnect(outlive_the_listener()->id));
	relay(AV_CM_DREQ);
	struct end *client = wire_connect(RDMA_PS_TCP);

	relay(AV_CM_REQ);
	relay(AV_CM_REJ);
	assert_int_equal(count_of(client, REJECTED), 1);
}

/* The program reads none of the first flood, and refuses all of the second. */
TEST(request__a_flood_takes_bounded_memory)
{
	start(RDMA_PS_TCP);
	struct av_cm_message request = intercept(AV_CM_REQ).message;
	size_t before = mallinfo2().uordblks;

	wire.backlog = 100;
	for (request.sender_id = 1; request.sender_id <= 50000; request.sender_id++)
		inject_message(&request);
	assert_int_equal(wire.end_count, 102);
	assert_in_range(mallinfo2().uordblks, 0, before + 100000);
	for (; request.sender_id <= 100000; request.sender_id++) {
		wire.backlog = 1;
		inject_message(&request);
		wire_destroy(&wire.ends[--wire.end_count]);
		intercept(AV_CM_REJ);
	}
	assert_in_range(mallinfo2().uordblks, 0, before + 2000000);
}

/* What a program would do next. The active end hangs up once both know of the connection. */
static void act(struct end *end)
{
	enum av_cm_state state = end->id ? end->id->state : AV_CM_IDLE;

	if (state == AV_CM_REQ_RECEIVED)
		accept_request(end);
	else if (state == AV_CM_REP_RECEIVED)
		assert_ok(av_cm_accept(end->id, NULL));
	else if (state == AV_CM_ESTABLISHED && end->id->connection.passive)
		assert_ok(av_cm_disconnect(random_below(2) ? end->id
							   : wire.ends[end->peer_qp - 1].id));
	else if (state >= AV_CM_DREQ_RECEIVED)
		wire_destroy(end);
}

static void carry_badly(void)
{
	uint8_t mad[AV_MAD_BYTES];
	unsigned index = random_below(wire.count), fate = random_below(10);

	memcpy(mad, wire.mads[index], sizeof(mad));
	if (fate != 0)
		wire_take(index, mad);
	if (fate < 8)
		wire_inject(mad);
}

static unsigned living_ends(void)
{
	unsigned count = 0;

	for (unsigned i = 0; i < wire.end_count; i++)
		count += wire.ends[i].id != NULL;
	return count;
}

TEST(simulation__loss_duplication_and_reordering)
{
	enum {
		CLIENTS = 20,
		ROUNDS = 100
	};

	for (int round = 0; round < ROUNDS; round++) {
		start(RDMA_PS_TCP);
		while (wire.end_count <= CLIENTS)
			wire_connect(RDMA_PS_TCP);
		for (int step = 0; living_ends() > 1; step++) {
			assert_in_range(step, 0, 100000);
			if (wire.count)
				carry_badly();
			act(&wire.ends[random_below(wire.end_count)]);
			wire_pass_time(AV_MILLISECOND);
		}
		assert_int_equal(wire.end_count, 1 + 2 * CLIENTS);
		for (struct end *end = wire.ends + 1; end < wire.ends + wire.end_count; end++) {
			bool active = end <= wire.ends + CLIENTS;

			assert_int_equal(count_of(end, CONNECT_RESPONSE), active);
			assert_int_equal(count_of(end, ESTABLISHED), !active);
			assert_int_equal(count_of(end, DISCONNECTED), 1);
			assert_ok(end->status);
			assert_int_equal(wire.ends[end->peer_qp - 1].peer_qp,
					 wire_terms(end).qp_number);
		}
	}
}
