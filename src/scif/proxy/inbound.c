/*
 * Each segment is fetched into staging, placed in the client through SCIF, and retired when its
 * fence signal has come. Without a receive, placing simply waits; staging then fills, the ACKs
 * stop, and so does the sender. No state records the stall, so none can be forgotten when a receive
 * is posted.
 */
#include "scif/proxy/inbound.h"

static struct segment *segment_at(struct inbound *in, uint32_t count)
{
	return &in->segments[count % WINDOW];
}

static bool needs_receive(uint32_t opcode)
{
	return is_send(opcode) || opcode == AVP_WRITE_WITH_IMM;
}

static bool continues(const struct packet *before, const struct packet *next)
{
	if (is_last(before))
		return !next->position;
	return next->position == before->position + before->length &&
	       next->opcode == before->opcode && next->total == before->total &&
	       next->target == before->target && next->target_key == before->target_key;
}

bool take_announcement(struct connection *connection, const struct packet *packet)
{
	struct inbound *in = &connection->in;

	if (in->announced - in->acknowledged == WINDOW || packet->total > AVP_MAX_MESSAGE ||
	    !continues(&segment_at(in, in->announced - 1)->packet, packet) ||
	    packet->length > AV_MIN(packet->total - packet->position, SEGMENT_BYTES) ||
	    (!packet->length && packet->total))
		return false;
	segment_at(in, in->announced++)->packet = *packet;
	return true;
}

static bool fetch_segment(struct connection *connection)
{
	struct inbound *in = &connection->in;
	struct segment *segment = segment_at(in, in->fetching);
	struct ibv_send_wr read = {.opcode = IBV_WR_RDMA_READ,
				   .wr.rdma = {segment->packet.source, segment->packet.source_key}};

	if (in->fetching == in->announced || connection->sends_in_flight == SEND_DEPTH ||
	    !take_slice(&in->staging, segment->packet.length, &segment->slice) ||
	    !post_work(connection, SEGMENT_FETCHED, read, sge_of(&in->staging, segment->slice)))
		return false;
	in->fetching++;
	return true;
}

/* For a plain peer each of the client's receives has a twin in staging, and a message is one
 * segment. */
static bool mirror_receive(struct connection *connection)
{
	struct inbound *in = &connection->in;
	struct segment *segment = segment_at(in, in->fetching);

	if (in->fetching == in->ring.posted || in->fetching - in->retired == WINDOW)
		return false;

	uint64_t capacity = length_of(request_at(&in->ring, in->fetching));

	if (!take_slice(&in->staging, (uint32_t)AV_MIN(capacity, STAGING_BYTES), &segment->slice))
		return false;
	if (!post_receive(connection, (uint64_t)DIRECT_RECEIVED << 32,
			  sge_of(&in->staging, segment->slice)))
		break_connection(connection, AVP_GENERAL_ERR);
	in->fetching++;
	return true;
}

void take_direct_message(struct connection *connection, const struct ibv_wc *wc)
{
	struct inbound *in = &connection->in;
	struct packet *packet = &segment_at(in, in->fetched++)->packet;
	bool has_immediate = wc->wc_flags & IBV_WC_WITH_IMM;

	*packet = (struct packet){.opcode = AVP_WRITE_WITH_IMM,
				  .imm_data = has_immediate ? wc->imm_data : 0};
	if (wc->opcode == IBV_WC_RECV) {
		packet->opcode = has_immediate ? AVP_SEND_WITH_IMM : AVP_SEND;
		packet->total = packet->length = wc->byte_len;
	}
}

static bool refuse(struct inbound *in, enum avp_status for_sender, enum avp_status for_receive)
{
	in->refusal = for_sender;
	in->receive_failure = for_receive;
	return false;
}

static bool refuse_access(struct inbound *in, const struct packet *packet)
{
	return is_send(packet->opcode) ? refuse(in, AVP_REM_OP_ERR, AVP_LOC_PROT_ERR)
				       : refuse(in, AVP_REM_ACCESS_ERR, AVP_SUCCESS);
}

/* A WRITE's target is treated as a receive with one SGE. */
static struct avp_request destination_of(struct inbound *in, const struct packet *packet)
{
	if (is_send(packet->opcode))
		return *request_at(&in->ring, in->claimed);
	return (struct avp_request){.sges = {{packet->target, packet->total, packet->target_key}},
				    .sge_count = 1};
}

static uint32_t access_for(const struct packet *packet)
{
	return is_send(packet->opcode) ? AVP_LOCAL_WRITE : AVP_REMOTE_WRITE;
}

/* Checks the whole message before any of it is written. */
static bool admit(struct connection *connection, const struct packet *packet,
		  const struct avp_request *destination)
{
	if (packet->opcode > AVP_SEND_WITH_IMM)
		return refuse(&connection->in, AVP_REM_INV_REQ_ERR, AVP_SUCCESS);
	if (packet->total > length_of(destination))
		return refuse(&connection->in, AVP_REM_INV_REQ_ERR, AVP_LOC_LEN_ERR);
	return allows_all(&connection->session->regions, destination, access_for(packet)) ||
	       refuse_access(&connection->in, packet);
}

static bool scatter(struct connection *connection, const struct segment *segment,
		    const struct avp_request *destination)
{
	struct inbound *in = &connection->in;
	const struct packet *packet = &segment->packet;
	struct avp_sge part;
	off_t offset;

	for (uint32_t done = 0; done < packet->length; done += part.length) {
		part = part_at(destination, packet->position + done, packet->length - done);
		if (!translate(&connection->session->regions, part, access_for(packet), &offset) ||
		    !push(&in->staging, segment->slice.start + done, part.length, offset,
			  is_last(packet)))
			return refuse_access(in, packet);
	}
	return signal_when_done(&in->staging, in->placed) || refuse_access(in, packet);
}

/*
 * SCIF's transfers complete in any order, but programs poll on the end of a WRITE, or on a flag
 * that a later one sets. So the first and the last segment of a message wait for all before them.
 */
static bool place_segment(struct connection *connection)
{
	struct inbound *in = &connection->in;
	const struct segment *segment = segment_at(in, in->placed);
	const struct packet *packet = &segment->packet;

	if (in->refusal || in->placed == in->fetched ||
	    ((!packet->position || is_last(packet)) && in->retired != in->placed) ||
	    (needs_receive(packet->opcode) && in->claimed == in->ring.posted))
		return false;

	struct avp_request destination = destination_of(in, packet);

	if ((packet->position || admit(connection, packet, &destination)) &&
	    scatter(connection, segment, &destination)) {
		in->placed++;
		in->claimed += is_last(packet) && needs_receive(packet->opcode);
	}
	return true;
}

static bool retire_placed(struct connection *connection)
{
	struct inbound *in = &connection->in;
	const struct segment *segment = segment_at(in, in->retired);

	if (in->retired == in->placed || !is_signalled(&in->staging, in->retired))
		return false;
	in->retired++;
	in->owes_ack = true;
	return_slice(&in->staging, segment->slice);
	if (is_last(&segment->packet) && needs_receive(segment->packet.opcode))
		complete(connection, AVP_RECEIVED, AVP_SUCCESS, &segment->packet);
	return true;
}

bool acknowledge(struct connection *connection)
{
	struct inbound *in = &connection->in;
	struct packet ack = {ACK, .placed = in->retired,
			     .status = connection->phase == ENDED ? in->refusal : 0};

	if (!in->owes_ack || connection->is_direct || connection->is_disconnected ||
	    !send_packet(connection, &ack))
		return false;
	in->acknowledged = in->retired;
	in->owes_ack = false;
	return true;
}

bool advance_inbound(struct connection *connection)
{
	struct inbound *in = &connection->in;
	bool busy = false;

	while (connection->phase == ESTABLISHED &&
	       (retire_placed(connection) || place_segment(connection) ||
		(connection->is_direct ? mirror_receive(connection) : fetch_segment(connection))))
		busy = true;
	if (in->refusal && in->retired == in->placed) {
		in->owes_ack = busy = true;
		break_connection(connection, AVP_WR_FLUSH_ERR);
	}
	return acknowledge(connection) || busy;
}

void finish_inbound(struct connection *connection)
{
	/* A plain peer has been told of success for all that reached staging. */
	bool delivers = connection->is_direct && !connection->abandoned_at;

	while (retire_placed(connection) || (delivers && place_segment(connection)))
		await_transfers(connection->session);
}
