/* Nothing is acted on before its sender, its form and its ICRC have been checked. */
#include "link/roce/dispatch.h"

#include "diag/capture.h"
#include "link/roce/allow.h"
#include "link/roce/datagrams.h"
#include "link/roce/mad.h"
#include "link/roce/udp/daemon_client.h"
#include "os/settings.h"

/* A GSO run may reach one socket whole, so it should not mix the ACKs for two processes. */
static uint32_t recipient_of(const struct av_qp *qp)
{
	return (uint32_t)av_field(qp->route.attr.grh.dgid.raw + AV_GID_IPV4_OFFSET, 4) ^
	       qp->attr.dest_qp_num / AV_NUMBERS_PER_BLOCK << 16;
}

static void note_held_ack(struct av_held_acks *held, const struct av_qp *qp, uint64_t now)
{
	struct av_held_ack ack = {qp->ibv.qp_num, recipient_of(qp)};
	unsigned at = held->count;

	held->since = held->count ? held->since : now;
	for (unsigned i = 0; i < held->count; i++) {
		if (held->acks[i].qp_number == ack.qp_number)
			return;
		if (held->acks[i].recipient == ack.recipient)
			at = i + 1;
	}
	memmove(&held->acks[at + 1], &held->acks[at], (held->count++ - at) * sizeof(ack));
	held->acks[at] = ack;
}

void av_dispatch_finish(struct av_dispatch *dispatch)
{
	struct av_held_acks *held = dispatch->held;
	struct av_qp *qp = dispatch->qp;

	if (!qp)
		return;
	struct av_session *session = av_session_of(qp);
	struct av_host *host = session ? session->host : NULL;

	bool may_hold = session && held && held->count < AV_MAX_HELD_ACKS &&
			(dispatch->backlogged || session->replies_soon);

	if (session && session->outbox && av_session_finish(session, may_hold, dispatch->now))
		note_held_ack(held, qp, dispatch->now);
	av_unlock(&qp->lock);
	av_qp_put(qp);
	dispatch->qp = NULL;
	av_sessions_take_turns(host);
}

bool av_lock_by(struct av_lock *lock, uint64_t deadline)
{
	for (unsigned round = 0; !av_trylock(lock); av_back_off(&round))
		if (av_now() > deadline)
			return false;
	return true;
}

void av_release_acks(struct av_held_acks *held, uint64_t deadline)
{
	struct av_qp *qps[AV_MAX_HELD_ACKS];
	struct av_outbox *shared = NULL;
	unsigned count = 0;

	for (unsigned i = 0; i < held->count; i++) {
		struct av_qp *qp = av_qp_get(held->acks[i].qp_number);

		if (i && held->acks[i].recipient != held->acks[i - 1].recipient)
			av_session_close_shared(&shared);
		if (!qp)
			continue;
		qps[count++] = qp;
		/* Whoever has the QP's lock may be waiting for an outbox. */
		if (!av_trylock(&qp->lock)) {
			av_session_close_shared(&shared);
			if (!av_lock_by(&qp->lock, deadline))
				continue;
		}
		if (av_session_of(qp))
			av_session_release_ack(av_session_of(qp), &shared);
		av_unlock(&qp->lock);
	}
	held->count = 0;
	av_session_close_shared(&shared);
	/* The references keep each QP, and so its parting ACK, until the real one has left. */
	while (count)
		av_qp_put(qps[--count]);
}

static void take_connected(struct av_dispatch *dispatch, const struct av_envelope *envelope,
			   const struct av_train *train)
{
	const struct av_packet *packet = &train->first;

	if (!dispatch->qp || dispatch->qp->ibv.qp_num != packet->dest_qp) {
		av_dispatch_finish(dispatch);
		dispatch->qp = av_qp_get(packet->dest_qp);
		if (!dispatch->qp)
			return;
		av_lock(&dispatch->qp->lock);
	}
	if (!av_session_of(dispatch->qp))
		return;
	dispatch->one_sided |=
		av_opcode_traits(packet->opcode) & (AV_IS_WRITE | AV_IS_READ | AV_IS_ATOMIC);
	av_session_receive(av_session_of(dispatch->qp), envelope, train, dispatch->now);
}

/*
 * The port that a packet is for, or NULL. Where two interfaces share a subnet, Linux answers ARP on
 * either, so a packet for one port may come by the other's.
 */
static const struct av_port *port_for(const struct av_envelope *envelope,
				      const struct av_packet *packet)
{
	const struct av_port *arrival = av_device(1) ? NULL : av_device(0)->ports;

	for (unsigned i = 0; !arrival && av_device(i); i++)
		if (av_port_gids(av_device(i)->ports)[0].ifindex == envelope->ifindex)
			arrival = av_device(i)->ports;
	if (packet->dest_qp == AV_MULTICAST_QP)
		return av_gid_is_multicast(&envelope->dest) ? arrival : NULL;
	return arrival ? av_port_by_gid(&envelope->dest, arrival) : NULL;
}

static bool is_welcome(const struct av_envelope *envelope)
{
	static _Atomic bool noted;

	if (likely(av_is_allowed(&envelope->source)))
		return true;
	if (!av_settings()->quiet && !atomic_exchange(&noted, true))
		av_say(AV_NOTE,
		       "dropping packets from %s, and from any other address outside --allow",
		       av_gid_text(&envelope->source).text);
	return false;
}

/* GRO may join packets for two processes, and the kernel then steers them all by the first. */
static bool is_for_us(const struct av_dispatch *dispatch, uint32_t number)
{
	return dispatch->relayed || number == AV_MULTICAST_QP ||
	       av_daemon_client_has_block(number / AV_NUMBERS_PER_BLOCK);
}

/* Takes one or more of count packets that have this length, and gives their number. */
static uint32_t take_train(struct av_dispatch *dispatch, struct av_envelope *envelope,
			   const uint8_t *bytes, size_t length, uint32_t count)
{
	struct av_train train;
	const struct av_packet *packet = &train.first;

	if (!av_train_parse(&train, bytes, length, av_capturing() ? 1 : count))
		return 1;
	if (unlikely(!is_for_us(dispatch, packet->dest_qp))) {
		av_daemon_client_pass_on(envelope, bytes, length);
		return 1;
	}

	const struct av_port *port = port_for(envelope, packet);

	if (!port || !av_port_is_up(port) || !is_welcome(envelope))
		return train.count;
	train.count = av_icrc_check_run(envelope, bytes, length, train.count);
	if (unlikely(av_capturing()))
		av_capture_packet(envelope, &(struct iovec){(void *)bytes, length}, 1);
	if (!train.count)
		return 1;
	if (av_opcode_transport(packet->opcode) != AV_UD) {
		take_connected(dispatch, envelope, &train);
		return train.count;
	}
	av_dispatch_finish(dispatch);
	if (packet->dest_qp == AV_MAD_QP)
		av_mad_receive(envelope, packet);
	else
		av_datagram_receive(port, envelope, packet, length);
	return 1;
}

void av_dispatch_packets(struct av_dispatch *dispatch, struct av_envelope *envelope,
			 const uint8_t *bytes, size_t length, size_t segment)
{
	for (size_t at = 0, each; at < length; envelope->id++) {
		each = AV_MIN(segment, length - at);
		at += each * take_train(dispatch, envelope, bytes + at, each,
					(uint32_t)((length - at) / each));
	}
}
