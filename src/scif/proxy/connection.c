/* A connection's verbs objects, its completions in both directions, and its end. */
#include "scif/proxy/connection.h"

#include <fcntl.h>
#include <stdlib.h>

#include "scif/proxy/inbound.h"
#include "scif/proxy/outbound.h"

#define BATCH 32

static struct ibv_comp_channel *channel_of(struct session *session, struct ibv_context *context)
{
	if (!session->completions && (session->completions = ibv_create_comp_channel(context)))
		fcntl(session->completions->fd, F_SETFL, O_NONBLOCK);
	return session->completions;
}

int create_queues(struct connection *connection)
{
	struct ibv_context *context = connection->id->verbs;
	struct ibv_comp_channel *channel = channel_of(connection->session, context);
	scif_epd_t epd = connection->session->epd;

	if (!channel || !(connection->pd = ibv_alloc_pd(context)) ||
	    !(connection->cq = ibv_create_cq(context, SEND_DEPTH + PACKET_RECEIVES, connection,
					     channel, 0)) ||
	    !(connection->packets_mr =
		      ibv_reg_mr(connection->pd, connection->packets, sizeof(connection->packets),
				 IBV_ACCESS_LOCAL_WRITE)))
		return errno;

	struct ibv_qp_init_attr attr = {
		.send_cq = connection->cq,
		.recv_cq = connection->cq,
		.cap = {SEND_DEPTH, PACKET_RECEIVES, 1, 1, sizeof(struct packet)},
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = true};
	int error =
		staging_open(&connection->out.staging, epd, connection->pd, IBV_ACCESS_REMOTE_READ);

	if (!error)
		error = staging_open(&connection->in.staging, epd, connection->pd,
				     IBV_ACCESS_LOCAL_WRITE);
	if (!error && rdma_create_qp(connection->id, connection->pd, &attr))
		error = errno;
	return error;
}

void destroy_connection(struct connection *connection)
{
	if (connection->phase != CONNECTING && !connection->is_disconnected)
		rdma_disconnect(connection->id);
	if (connection->id->qp)
		rdma_destroy_qp(connection->id);
	connection->out.staging.epd = connection->in.staging.epd = connection->session->epd;
	staging_close(&connection->out.staging);
	staging_close(&connection->in.staging);
	if (connection->packets_mr)
		ibv_dereg_mr(connection->packets_mr);
	if (connection->cq)
		ibv_destroy_cq(connection->cq);
	if (connection->pd)
		ibv_dealloc_pd(connection->pd);
	rdma_destroy_id(connection->id);
	av_list_remove(&connection->node);
	free(connection);
}

bool post_work(struct connection *connection, enum work work, struct ibv_send_wr wr,
	       struct ibv_sge sge)
{
	struct ibv_send_wr *bad;

	if (connection->sends_in_flight == SEND_DEPTH)
		return false;
	wr.wr_id = (uint64_t)work << 32;
	wr.sg_list = &sge;
	wr.num_sge = sge.length > 0;
	if (ibv_post_send(connection->id->qp, &wr, &bad)) {
		break_connection(connection, AVP_GENERAL_ERR);
		return false;
	}
	connection->sends_in_flight++;
	return true;
}

bool send_packet(struct connection *connection, const struct packet *packet)
{
	return connection->may_send &&
	       post_work(connection, PACKET_SENT,
			 (struct ibv_send_wr){.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE},
			 (struct ibv_sge){(uintptr_t)packet, sizeof(*packet), 0});
}

bool post_receive(struct connection *connection, uint64_t wr_id, struct ibv_sge sge)
{
	struct ibv_recv_wr *bad, wr = {.wr_id = wr_id, .sg_list = &sge, .num_sge = sge.length > 0};

	return !ibv_post_recv(connection->id->qp, &wr, &bad);
}

static bool post_packet_receive(struct connection *connection, uint32_t buffer)
{
	return post_receive(connection, (uint64_t)PACKET_RECEIVED << 32 | buffer,
			    (struct ibv_sge){(uintptr_t)&connection->packets[buffer],
					     sizeof(struct packet), connection->packets_mr->lkey});
}

int post_packet_receives(struct connection *connection)
{
	for (uint32_t buffer = 0; buffer < PACKET_RECEIVES; buffer++)
		if (!post_packet_receive(connection, buffer))
			return EIO;
	return 0;
}

static struct request_ring *ring_of(struct connection *connection, enum avp_completion_kind kind)
{
	return kind == AVP_SENT ? &connection->out.ring : &connection->in.ring;
}

static void tell_client(struct connection *connection, struct avp_completion completion)
{
	completion.connection = (int32_t)connection->number;
	if (!connection->abandoned_at)
		notify(connection->session, (struct notice){COMPLETION, .completion = completion});
}

void complete(struct connection *connection, enum avp_completion_kind kind, enum avp_status status,
	      const struct packet *segment)
{
	struct request_ring *ring = ring_of(connection, kind);
	struct avp_completion completion = {
		.id = request_at(ring, ring->completed++)->id, .kind = kind, .status = status};

	if (segment) {
		completion.opcode = segment->opcode;
		completion.length = segment->total;
		completion.imm_data = segment->imm_data;
	}
	tell_client(connection, completion);
}

static void flush(struct connection *connection, enum avp_completion_kind kind,
		  enum avp_status oldest)
{
	struct request_ring *ring = ring_of(connection, kind);

	for (; ring->completed != ring->posted; oldest = AVP_WR_FLUSH_ERR)
		complete(connection, kind, oldest, NULL);
}

bool add_request(struct connection *connection, enum avp_completion_kind kind,
		 const struct avp_request *request)
{
	struct request_ring *ring = ring_of(connection, kind);

	if (ring->posted - ring->completed == AVP_QUEUE_DEPTH)
		return false;
	*request_at(ring, ring->posted++) = *request;
	if (connection->phase == ENDED)
		flush(connection, kind, AVP_WR_FLUSH_ERR);
	return true;
}

void end_connection(struct connection *connection, enum avp_status oldest_send)
{
	if (connection->phase != ESTABLISHED)
		return;
	connection->phase = ENDED;
	/* A completion gives the buffer back to the program, so no transfer may still use it. */
	await_transfers(connection->session);
	finish_inbound(connection);
	flush(connection, AVP_SENT, oldest_send);
	flush(connection, AVP_RECEIVED,
	      connection->in.receive_failure ? connection->in.receive_failure : AVP_WR_FLUSH_ERR);
	tell_client(connection, (struct avp_completion){.kind = AVP_DISCONNECTED});
}

void break_connection(struct connection *connection, enum avp_status oldest_send)
{
	end_connection(connection, oldest_send);
	connection->must_disconnect = true;
}

static void take_packet(struct connection *connection, const struct ibv_wc *wc)
{
	struct packet packet = connection->packets[(uint32_t)wc->wr_id];
	bool makes_sense = wc->opcode == IBV_WC_RECV && wc->byte_len == sizeof(packet);

	connection->may_send = true;
	post_packet_receive(connection, (uint32_t)wc->wr_id);
	if (makes_sense && packet.kind == SEGMENT)
		makes_sense = take_announcement(connection, &packet);
	else if (makes_sense)
		makes_sense = packet.kind == ACK && take_ack(connection, &packet);
	if (!makes_sense) {
		remark(connection->session, "the peer of connection %u breaks the protocol",
		       connection->number);
		break_connection(connection, AVP_GENERAL_ERR);
	}
}

static void take_failure(struct connection *connection, enum work work, enum ibv_wc_status status)
{
	if (work == DIRECT_RECEIVED)
		connection->in.receive_failure = (enum avp_status)status;
	if (status == IBV_WC_WR_FLUSH_ERR || status == IBV_WC_RETRY_EXC_ERR)
		break_connection(connection, AVP_RETRY_EXC_ERR);
	else if (work == DIRECT_SENT)
		break_connection(connection, (enum avp_status)status);
	else
		break_connection(connection,
				 work == DIRECT_RECEIVED ? AVP_WR_FLUSH_ERR : AVP_GENERAL_ERR);
}

static bool is_receive(enum work work)
{
	return work == PACKET_RECEIVED || work == DIRECT_RECEIVED;
}

static void take_success(struct connection *connection, enum work work, const struct ibv_wc *wc)
{
	if (work == PACKET_RECEIVED)
		take_packet(connection, wc);
	else if (work == SEGMENT_FETCHED)
		connection->in.fetched++;
	else if (work == DIRECT_SENT)
		retire_sent(connection, 1);
	else if (work == DIRECT_RECEIVED)
		take_direct_message(connection, wc);
}

/*
 * The two queues fail independently, so a failure counts only after all that succeeded, and a flush
 * only if nothing else has failed.
 */
static bool take_completions(struct connection *connection)
{
	struct ibv_wc batch[BATCH], failure = {0};
	bool any = false;

	for (int count; (count = ibv_poll_cq(connection->cq, BATCH, batch)) > 0; any = true)
		for (struct ibv_wc *wc = batch; wc < batch + count; wc++) {
			connection->sends_in_flight -= !is_receive(wc->wr_id >> 32);
			if (!wc->status && connection->phase == ESTABLISHED)
				take_success(connection, wc->wr_id >> 32, wc);
			else if (wc->status &&
				 (!failure.status || failure.status == IBV_WC_WR_FLUSH_ERR))
				failure = *wc;
		}
	if (failure.status)
		take_failure(connection, failure.wr_id >> 32, failure.status);
	return any;
}

bool advance(struct connection *connection)
{
	if (connection->phase == CONNECTING)
		return false;

	bool busy = take_completions(connection);

	if (connection->phase == ESTABLISHED)
		busy |= advance_inbound(connection);
	if (connection->phase == ESTABLISHED)
		busy |= advance_outbound(connection);
	if (connection->phase == ENDED)
		busy |= acknowledge(connection);
	/* The last ACK must arrive first, or the peer would take delivered messages for lost. */
	if (connection->must_disconnect && !connection->sends_in_flight &&
	    !connection->is_disconnected) {
		rdma_disconnect(connection->id);
		connection->is_disconnected = busy = true;
	}
	return busy;
}

bool awaits_signal(const struct connection *connection)
{
	const struct outbound *out = &connection->out;

	return connection->phase == ESTABLISHED &&
	       (connection->in.retired != connection->in.placed ||
		(out->sent != out->pulled && connection->may_send));
}
