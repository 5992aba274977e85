/* A datagram is one packet with no state behind it. This file also implements mad.h. */
#include "link/roce/datagrams.h"

#include <errno.h>

#include "device/hooks.h"
#include "link/roce/diagnosis.h"
#include "link/roce/mad.h"
#include "link/roce/udp/complaints.h"
#include "link/roce/udp/daemon_client.h"
#include "link/roce/udp/parting.h"
#include "link/roce/udp/sender.h"
#include "os/clock.h"

#define OWN_QKEY 0x80000000U
/* Hosts send about one ICMP error a second. */
#define LATELY (2 * AV_SECOND)

/* A ConnectX gives these in a completion's sl, and UCX relies on it. */
enum packet_type {
	ROCE_V2_IPV6 = 1,
	ROCE_V2_IPV4 = 2
};

static av_mad_receiver *_Atomic mad_receiver;

enum av_step av_datagram_send(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length,
			      struct av_cause *cause)
{
	const struct av_route *route = &av_ah(wr->wr.ud.ah)->route;
	const struct ibv_global_route *grh = &route->attr.grh;
	uint32_t qkey = wr->wr.ud.remote_qkey, limit = av_mtu_bytes(route->port->mtu);
	struct av_packet packet = {.dest_qp = route->multicast
						      ? AV_MULTICAST_QP
						      : wr->wr.ud.remote_qpn & AV_NUMBER_MASK,
				   .psn = qp->attr.sq_psn,
				   .qkey = qkey & OWN_QKEY ? qp->attr.qkey : qkey,
				   .source_qp = qp->ibv.qp_num,
				   .length = length};
	struct av_cause loss;

	if (length > limit) {
		av_refuse(cause, DATAGRAM_TOO_LONG, length, limit);
		return AV_STEP_FAILED;
	}
	av_packet_for_request(&packet, AV_UD, wr, length, true, true);

	struct av_outbox *outbox = av_sender_open(&(struct av_destination){
		route->port, route->sgid, grh->dgid, grh->traffic_class, grh->hop_limit});
	bool copied = av_outbox_add_from(outbox, &packet, &(struct av_source){.qp = qp, .wr = wr},
					 0, cause);
	int error = av_sender_close(outbox);

	if (!copied)
		return AV_STEP_FAILED;
	/* A group that the network cannot carry still has its members on this host. */
	if (unlikely(error) && !route->multicast) {
		loss = av_cause_of_complaint((struct av_complaint){error, false}, route,
					     packet.dest_qp, route->port->mtu);
		av_watch_incident(
			&(struct av_incident){AV_REQUEST_DROPPED, qp, wr, .cause = &loss});
	}
	return AV_STEP_DONE;
}

static bool is_on(const struct av_device *device, uint32_t qp_number)
{
	struct av_qp *qp = av_qp_get(qp_number);
	bool on_it = qp && qp->object.context->device == device;

	if (qp)
		av_qp_put(qp);
	return on_it;
}

void av_datagram_receive(const struct av_port *port, const struct av_envelope *envelope,
			 const struct av_packet *packet, size_t wire_length)
{
	bool immediate = av_opcode_traits(packet->opcode) & AV_HAS_IMMEDIATE;
	struct ibv_grh grh;
	struct av_datagram datagram = {
		.qkey = packet->qkey,
		.source_qp = packet->source_qp,
		.psn = packet->psn,
		.sl = av_gid_is_ipv4(&envelope->dest) ? ROCE_V2_IPV4 : ROCE_V2_IPV6,
		.grh = &grh,
		.payload = packet->payload,
		.arrival = {.opcode = IBV_WC_RECV,
			    .length = packet->length,
			    .immediate = packet->immediate,
			    .wc_flags = IBV_WC_GRH | (immediate ? IBV_WC_WITH_IMM : 0),
			    .solicited = packet->solicited}};

	av_envelope_grh(envelope, wire_length, &grh);
	if (packet->dest_qp == AV_MULTICAST_QP)
		av_responder_multicast(port->device, &envelope->dest, &datagram);
	else if (!av_device(1) || is_on(port->device, packet->dest_qp))
		av_responder_datagram(packet->dest_qp, &datagram);
}

void av_mad_serve(av_mad_receiver *receiver)
{
	av_release(&mad_receiver, receiver);
}

void av_mad_receive(const struct av_envelope *envelope, const struct av_packet *packet)
{
	av_mad_receiver *receiver = av_acquire(&mad_receiver);

	if (!receiver || packet->opcode != (AV_UD | AV_OP_SEND_ONLY) ||
	    packet->qkey != AV_MAD_QKEY || packet->length != AV_MAD_BYTES)
		return;
	av_complaint_note(&envelope->source, (struct av_complaint){0});
	receiver(&(struct av_mad_path){envelope->dest, envelope->source,
				       envelope->traffic_class & ~AV_ECN_BITS},
		 packet->payload);
}

int av_mad_send(const struct av_mad_path *path, const uint8_t mad[AV_MAD_BYTES])
{
	static _Atomic uint32_t psn;
	const struct av_port *port = av_port_by_gid(&path->local, NULL);

	if (!port)
		return EADDRNOTAVAIL;
	struct av_destination destination = {port, path->local, path->remote, path->traffic_class,
					     0};
	struct av_outbox *outbox = av_sender_open(&destination);

	av_outbox_add(outbox, &(struct av_packet){.opcode = AV_UD | AV_OP_SEND_ONLY,
						  .dest_qp = AV_MAD_QP,
						  .source_qp = AV_MAD_QP,
						  .qkey = AV_MAD_QKEY,
						  .psn = psn++ & AV_PSN_MASK,
						  .payload = mad,
						  .length = AV_MAD_BYTES});
	return av_sender_close(outbox);
}

void av_mad_set_parting(struct av_parting **parting, const struct av_mad_path *path,
			const uint8_t *mad)
{
	if (!mad) {
		av_parting_destroy(*parting);
		*parting = NULL;
		return;
	}
	if (!*parting)
		*parting = av_parting_create(
			&(struct av_parting_address){path->local, path->remote, AV_MAD_QP,
						     AV_UD | AV_OP_SEND_ONLY, path->traffic_class});
	if (*parting)
		av_parting_set_mad(*parting, mad);
}

int av_mad_listen(uint64_t service_id, const union ibv_gid *address, bool listening)
{
	struct av_mad_service service = {.id = service_id};

	if (address)
		service.address = *address;
	return av_daemon_client_want_service(&service, listening);
}

bool av_mad_refused(const union ibv_gid *remote)
{
	uint64_t now = av_now();

	return av_complaint_about(remote, now - AV_MIN(now, LATELY)).error == ECONNREFUSED;
}
