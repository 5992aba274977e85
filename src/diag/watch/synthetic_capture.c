/*
 * The local link sends no packets, so a capture shows those that RoCEv2 would have carried, written
 * when the request completes: its data, then the answer that its outcome implies.
 */
#include "diag/watch/synthetic_capture.h"

#include "device/link.h"
#include "diag/capture.h"
#include "os/scratch.h"
#include "os/settings.h"
#include "topology/ports.h"

#define FIRST_SOURCE_PORT 0xc000
#define CONTROLLED_QKEY 0x80000000U

struct exchange {
	struct av_qp *qp;
	const struct av_wqe *wqe;
	enum av_transport transport;
	struct av_envelope out, back;
	uint32_t dest_qp, psn, mtu, packets;
};

/* The payload, if any, comes from the request's buffers. False if they cannot be read. */
static bool record(const struct exchange *exchange, const struct av_envelope *envelope,
		   const struct av_packet *packet, uint32_t offset)
{
	AV_SCRATCH(uint8_t, bytes, AV_MAX_PACKET);
	size_t length = av_packet_write(packet, memset(bytes, 0, AV_MAX_PACKET));
	struct av_cause ignored;

	if (packet->length && !av_wr_copy_out(exchange->qp, &exchange->wqe->wr, offset,
					      bytes + length, packet->length, &ignored))
		return false;
	length += packet->length + av_padding(packet->length) + AV_ICRC_BYTES;
	av_icrc_seal(envelope, bytes, length);
	av_capture_packet(envelope, &(struct iovec){bytes, length}, 1);
	return true;
}

static uint32_t share_of(const struct exchange *exchange, uint32_t index)
{
	return AV_MIN(exchange->mtu, exchange->wqe->length - index * exchange->mtu);
}

static bool carries_data(const struct ibv_send_wr *wr)
{
	struct av_packet packet = {0};

	return av_packet_for_request(&packet, AV_RC, wr, 0, true, true) &&
	       av_opcode_traits(packet.opcode) & AV_HAS_PAYLOAD;
}

static bool record_request(const struct exchange *exchange)
{
	const struct ibv_send_wr *wr = &exchange->wqe->wr;
	bool data = carries_data(wr);
	uint32_t count = data ? exchange->packets : 1;

	for (uint32_t i = 0; i < count; i++) {
		struct av_packet packet = {.dest_qp = exchange->dest_qp,
					   .psn = exchange->psn + i,
					   .source_qp = exchange->qp->ibv.qp_num,
					   .length = data ? share_of(exchange, i) : 0};

		if (exchange->transport == AV_UD)
			packet.qkey = wr->wr.ud.remote_qkey & CONTROLLED_QKEY
					      ? exchange->qp->attr.qkey
					      : wr->wr.ud.remote_qkey;
		else
			packet.ack_request = exchange->transport != AV_UC && i == count - 1;
		if (!av_packet_for_request(&packet, exchange->transport, wr, exchange->wqe->length,
					   i == 0, i == count - 1) ||
		    !record(exchange, &exchange->out, &packet, i * exchange->mtu))
			return false;
	}
	return true;
}

static void record_answer(const struct exchange *exchange, uint8_t syndrome)
{
	const struct ibv_send_wr *wr = &exchange->wqe->wr;
	struct av_packet packet = {.opcode = exchange->transport | AV_OP_ACK,
				   .dest_qp = exchange->qp->ibv.qp_num,
				   .psn = exchange->psn,
				   .syndrome = syndrome,
				   .msn = exchange->qp->sq.completed +
					  (syndrome == AV_SYNDROME_ACK)};
	struct av_cause ignored;

	if (syndrome == AV_SYNDROME_ACK && wr->opcode == IBV_WR_RDMA_READ) {
		for (uint32_t i = 0; i < exchange->packets; i++, packet.psn++) {
			packet.opcode = av_response_opcode(exchange->transport, i == 0,
							   i == exchange->packets - 1);
			packet.length = share_of(exchange, i);
			record(exchange, &exchange->back, &packet, i * exchange->mtu);
		}
		return;
	}
	if (syndrome == AV_SYNDROME_ACK && carries_data(wr)) {
		packet.psn += exchange->packets - 1;
	} else if (syndrome == AV_SYNDROME_ACK) {
		packet.opcode = exchange->transport | AV_OP_ATOMIC_ACK;
		av_wr_copy_out(exchange->qp, wr, 0, &packet.value, sizeof(packet.value), &ignored);
	}
	record(exchange, &exchange->back, &packet, 0);
}

static struct av_envelope envelope_between(const union ibv_gid *source, const union ibv_gid *dest,
					   uint32_t qp_number)
{
	return (struct av_envelope){.source = *source,
				    .dest = *dest,
				    .source_port = (uint16_t)(FIRST_SOURCE_PORT | qp_number),
				    .hop_limit = AV_DEFAULT_HOP_LIMIT};
}

/* A route by LID stands for the first GIDs of its two ports. */
static void address(struct exchange *exchange, const struct av_route *route)
{
	const struct av_port *from = route->port, *to = av_port_by_id(route->dest_port);
	union ibv_gid source = route->sgid, dest = route->attr.grh.dgid;

	if (!route->attr.is_global) {
		source = from ? av_port_gids(from)[0].gid : (union ibv_gid){0};
		dest = to ? av_port_gids(to)[0].gid : (union ibv_gid){0};
	}
	/* On one host the two need not be of one family, as they must in a packet. */
	if (av_gid_is_ipv4(&source) != av_gid_is_ipv4(&dest))
		source = dest;
	exchange->out = envelope_between(&source, &dest, exchange->qp->ibv.qp_num);
	exchange->back = envelope_between(&dest, &source, exchange->dest_qp);
}

void av_capture_synthetic(struct av_qp *qp, const struct av_wqe *wqe, const struct av_cause *cause)
{
	struct av_outcome outcome = av_outcome(cause ? cause : &(struct av_cause){0});
	struct exchange exchange = {qp, wqe, av_qp_transport(qp->ibv.qp_type),
				    .dest_qp = qp->attr.dest_qp_num};
	bool datagram = exchange.transport == AV_UD;
	const struct av_route *route = &qp->route;

	if (outcome.effect == AV_EFFECT_LOCAL || (datagram && !carries_data(&wqe->wr)))
		return;
	if (datagram) {
		route = &av_ah(wqe->wr.wr.ud.ah)->route;
		exchange.dest_qp = wqe->wr.wr.ud.remote_qpn;
	}
	if (av_settings()->net && !route->dest_port)
		return;
	address(&exchange, route);
	exchange.mtu = datagram ? AV_MAX_PAYLOAD : av_mtu_bytes(qp->attr.path_mtu);
	exchange.packets = av_packet_count(wqe->length, exchange.mtu);
	exchange.psn = qp->attr.sq_psn - (cause ? 0 : exchange.packets);
	if (!record_request(&exchange) || datagram || exchange.transport == AV_UC)
		return;
	if (!cause)
		record_answer(&exchange, AV_SYNDROME_ACK);
	else if (outcome.effect == AV_EFFECT_RNR)
		record_answer(&exchange,
			      AV_SYNDROME_RNR | (cause->value[2] & AV_SYNDROME_CODE_BITS));
	else if (outcome.effect == AV_EFFECT_NAK && outcome.status != IBV_WC_RETRY_EXC_ERR)
		record_answer(&exchange, av_nak_syndrome(outcome.status));
}
