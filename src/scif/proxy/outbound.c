/*
 * Each request is cut into segments, which are pulled through SCIF, and then announced to the far
 * proxy or, to a plain verbs peer, posted as they are. A request completes only when its last
 * segment has arrived, so every error can still reach it.
 */
#include "scif/proxy/outbound.h"

/* A plain peer would take each segment of a SEND for a message. */
static bool goes_whole(const struct connection *connection, const struct avp_request *request)
{
	return connection->is_direct && is_send(request->opcode);
}

static enum avp_status check_request(const struct connection *connection,
				     const struct avp_request *request)
{
	if (request->opcode > AVP_SEND_WITH_IMM)
		return AVP_LOC_QP_OP_ERR;
	if (length_of(request) >
	    (goes_whole(connection, request) ? STAGING_BYTES : AVP_MAX_MESSAGE))
		return AVP_LOC_LEN_ERR;
	return allows_all(&connection->session->regions, request, 0) ? AVP_SUCCESS
								     : AVP_LOC_PROT_ERR;
}

static bool gather(struct connection *connection, const struct avp_request *request,
		   struct slice slice)
{
	struct outbound *out = &connection->out;
	struct avp_sge part;
	off_t offset;

	for (uint32_t done = 0; done < slice.length; done += part.length) {
		part = part_at(request, out->position + done, slice.length - done);
		if (!translate(&connection->session->regions, part, 0, &offset) ||
		    !pull(&out->staging, slice.start + done, part.length, offset))
			return false;
	}
	return signal_when_done(&out->staging, out->pulled);
}

static bool pull_segment(struct connection *connection)
{
	struct outbound *out = &connection->out;
	const struct avp_request *request = request_at(&out->ring, out->cutting);
	struct segment *segment = &out->segments[out->pulled % WINDOW];

	if (out->deferred_error || out->cutting == out->ring.posted ||
	    out->pulled - out->retired == WINDOW)
		return false;
	if (!out->position && (out->deferred_error = check_request(connection, request)))
		return true;

	uint32_t total = (uint32_t)length_of(request), rest = total - out->position;
	uint32_t length = goes_whole(connection, request) ? rest : AV_MIN(rest, SEGMENT_BYTES);

	if (!take_slice(&out->staging, length, &segment->slice))
		return false;
	if (!gather(connection, request, segment->slice)) {
		out->deferred_error = AVP_LOC_PROT_ERR;
		return true;
	}
	segment->packet = (struct packet){.kind = SEGMENT,
					  .opcode = request->opcode,
					  .total = total,
					  .position = out->position,
					  .length = length,
					  .imm_data = request->imm_data,
					  .source_key = out->staging.mr->rkey,
					  .target_key = request->rkey,
					  .source = sge_of(&out->staging, segment->slice).addr,
					  .target = request->remote_addr};
	out->pulled++;
	out->position = length == rest ? 0 : out->position + length;
	out->cutting += length == rest;
	return true;
}

static bool post_directly(struct connection *connection, const struct segment *segment)
{
	const struct packet *packet = &segment->packet;
	struct ibv_send_wr wr = {
		.opcode = is_last(packet) ? (enum ibv_wr_opcode)packet->opcode : IBV_WR_RDMA_WRITE,
		.imm_data = packet->imm_data,
		.wr.rdma = {packet->target + packet->position, packet->target_key},
	};

	return post_work(connection, DIRECT_SENT, wr,
			 sge_of(&connection->out.staging, segment->slice));
}

static bool send_segment(struct connection *connection)
{
	struct outbound *out = &connection->out;
	const struct segment *segment = &out->segments[out->sent % WINDOW];

	if (out->sent == out->pulled || !is_signalled(&out->staging, out->sent) ||
	    !(connection->is_direct ? post_directly(connection, segment)
				    : send_packet(connection, &segment->packet)))
		return false;
	out->sent++;
	return true;
}

bool advance_outbound(struct connection *connection)
{
	struct outbound *out = &connection->out;
	bool busy = false;

	/* Each segment leaves before the next is pulled, so that the peer works meanwhile. */
	while (connection->phase == ESTABLISHED &&
	       (send_segment(connection) || pull_segment(connection)))
		busy = true;
	if (out->deferred_error && out->retired == out->pulled) {
		break_connection(connection, out->deferred_error);
		busy = true;
	}
	return busy;
}

void retire_sent(struct connection *connection, uint32_t count)
{
	struct outbound *out = &connection->out;

	while (count--) {
		const struct segment *segment = &out->segments[out->retired++ % WINDOW];

		return_slice(&out->staging, segment->slice);
		if (is_last(&segment->packet))
			complete(connection, AVP_SENT, AVP_SUCCESS, &segment->packet);
	}
}

bool take_ack(struct connection *connection, const struct packet *ack)
{
	struct outbound *out = &connection->out;

	if (ack->placed - out->retired > out->sent - out->retired)
		return false;
	retire_sent(connection, ack->placed - out->retired);
	if (ack->status)
		break_connection(connection, (enum avp_status)ack->status);
	return true;
}
