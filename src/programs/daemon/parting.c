/* Sends the parting packets of a process that has ended: see link/roce/udp/parting.h. */
#include "link/roce/udp/parting.h"

#include <stdlib.h>

#include "link/roce/udp/udp.h"
#include "os/clock.h"
#include "os/list.h"
#include "programs/daemon/daemon.h"
#include "wire/bytes.h"

/* Above a process's limits on QPs and connections together. It ends a list that has a cycle. */
#define MAX_ENTRIES (1 << 21)
/* A DREQ is repeated until its DREP arrives, with a wait that doubles: for 6 s in all. */
#define DREQ_SENDS 7
#define FIRST_RESEND (100 * AV_MILLISECOND)
/* A process may have had thousands of connections, and the peer's socket holds far fewer MADs. */
#define MADS_PER_MILLISECOND 16
#define SEQUENCE_MASK 0xffffff

struct queued_mad {
	struct av_list node;
	uint64_t due;
	struct av_parting_address address;
	uint8_t mad[AV_MAD_BYTES];
};

/* Queue n has the MADs that have been sent n times, in the order in which they are due. */
static struct av_list queues[DREQ_SENDS];
static size_t queued_count;
static char interface[IF_NAMESIZE];

static struct {
	int fd;
	unsigned ifindex;
	union ibv_gid source;
	uint16_t port;
} sender = {.fd = -1};

static struct queued_mad *mad_at(struct av_list *node)
{
	return av_container(node, struct queued_mad, node);
}

static void close_sender(void)
{
	if (sender.fd >= 0)
		close(sender.fd);
	sender.fd = -1;
}

static bool open_sender(const union ibv_gid *source)
{
	if (sender.fd >= 0 && av_gid_equal(&sender.source, source))
		return true;
	close_sender();
	sender.source = *source;
	sender.ifindex = if_nametoindex(interface);
	sender.fd =
		socket(av_gid_is_ipv4(source) ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_NONBLOCK, 0);
	if (sender.fd >= 0 &&
	    av_udp_bind_source(sender.fd, source, interface, sender.ifindex, &sender.port))
		close_sender();
	return sender.fd >= 0;
}

static void send_packet(const struct av_parting_address *address, struct av_packet packet)
{
	bool ipv4 = av_gid_is_ipv4(&address->source);
	uint8_t bytes[AV_MAX_HEADER_BYTES + AV_MAD_BYTES + AV_ICRC_BYTES];
	union av_address dest;

	if (ipv4 != av_gid_is_ipv4(&address->dest) || !open_sender(&address->source))
		return;
	packet.dest_qp = address->dest_qp;

	size_t length = av_packet_write(&packet, bytes);

	if (packet.length)
		memcpy(bytes + length, packet.payload, packet.length);
	length += packet.length + AV_ICRC_BYTES;
	av_icrc_seal(
		&(struct av_envelope){address->source, address->dest, .source_port = sender.port},
		bytes, length);
	av_set_option(sender.fd, ipv4 ? IPPROTO_IP : IPPROTO_IPV6, ipv4 ? IP_TOS : IPV6_TCLASS,
		      address->traffic_class);
	sendto(sender.fd, bytes, length, 0, &dest.any,
	       av_address_of(&address->dest, AV_ROCE_PORT, sender.ifindex, &dest));
}

static void send_ack(const struct av_parting_address *address, uint64_t message)
{
	enum av_transport transport =
		av_opcode_transport(address->opcode) == AV_XRC ? AV_XRC : AV_RC;

	send_packet(address,
		    (struct av_packet){.opcode = transport | AV_OP_ACK,
				       .psn = message & SEQUENCE_MASK,
				       .syndrome = AV_SYNDROME_ACK,
				       .msn = message >> AV_PARTING_MSN_SHIFT & SEQUENCE_MASK});
}

static void queue_mad(int arena_fd, const struct av_parting_address *address, uint32_t offset)
{
	struct queued_mad *queued = calloc(1, sizeof(*queued));

	if (!queued || pread(arena_fd, queued->mad, AV_MAD_BYTES, offset) != AV_MAD_BYTES) {
		free(queued);
		return;
	}
	queued->address = *address;
	av_list_append(&queues[0], &queued->node);
	queued_count++;
}

static void drop_mad(struct queued_mad *queued)
{
	av_list_remove(&queued->node);
	queued_count--;
	free(queued);
}

void parting_start(int arena_fd, uint32_t list, const char interface_name[IF_NAMESIZE])
{
	struct av_parting entry;

	memcpy(interface, interface_name, IF_NAMESIZE - 1);
	for (unsigned i = 0; !queued_count && i < DREQ_SENDS; i++)
		av_list_init(&queues[i]);
	for (unsigned i = 0; list && i < MAX_ENTRIES; i++, list = av_load(&entry.next)) {
		if (pread(arena_fd, &entry, sizeof(entry), list) != sizeof(entry))
			break;
		uint64_t message = av_load(&entry.message);

		if (message && av_parting_is_mad(&entry))
			queue_mad(arena_fd, &entry.address, (uint32_t)message);
		else if (message)
			send_ack(&entry.address, message);
	}
	close_sender();
}

static void send_mad(struct queued_mad *queued, unsigned sends, uint64_t now)
{
	static uint32_t psn;

	send_packet(&queued->address, (struct av_packet){.opcode = AV_UD | AV_OP_SEND_ONLY,
							 .source_qp = AV_MAD_QP,
							 .qkey = AV_MAD_QKEY,
							 .psn = psn++ & SEQUENCE_MASK,
							 .payload = queued->mad,
							 .length = AV_MAD_BYTES});
	if (av_field(queued->mad + MAD_ATTRIBUTE, 2) != AV_CM_DREQ || sends + 1 == DREQ_SENDS) {
		drop_mad(queued);
		return;
	}
	av_list_remove(&queued->node);
	av_list_append(&queues[sends + 1], &queued->node);
	queued->due = now + (FIRST_RESEND << sends);
}

uint64_t parting_send_due(uint64_t now)
{
	static uint64_t paused_until;
	unsigned allowed = now >= paused_until ? MADS_PER_MILLISECOND : 0;
	uint64_t next = AV_NEVER;

	for (unsigned sends = 0; queued_count && sends < DREQ_SENDS; sends++) {
		av_list_each(node, &queues[sends]) {
			if (!allowed || mad_at(node)->due > now) {
				next = AV_MIN(next, AV_MAX(mad_at(node)->due, paused_until));
				break;
			}
			send_mad(mad_at(node), sends, now);
			paused_until = now + AV_MILLISECOND;
			allowed--;
		}
	}
	close_sender();
	return next;
}

void parting_take_drep(const union ibv_gid *source, uint32_t local_id)
{
	for (unsigned sends = 1; queued_count && sends < DREQ_SENDS; sends++) {
		av_list_each(node, &queues[sends]) {
			struct queued_mad *queued = mad_at(node);

			if (av_field(queued->mad + MAD_SENDER_ID, 4) == local_id &&
			    av_gid_equal(&queued->address.dest, source)) {
				drop_mad(queued);
				return;
			}
		}
	}
}

bool parting_is_pending(void)
{
	return queued_count;
}
