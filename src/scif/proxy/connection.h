/* One RDMA connection of a client. Counters run freely, and index their rings by remainder. */
#pragma once

#include "scif/proxy/session.h"
#include "scif/proxy/staging.h"

#define PACKET_RECEIVES (2 * WINDOW + 2)
/* Segments, READs and ACKs. */
#define SEND_DEPTH (3 * WINDOW + 2)

struct request_ring {
	uint32_t posted, completed;
	struct avp_request requests[AVP_QUEUE_DEPTH];
};

struct segment {
	struct packet packet;
	struct slice slice;
};

/* Proxy-out. Requests: completed <= cutting <= posted. Segments: retired <= sent <= pulled. */
struct outbound {
	struct request_ring ring;
	uint32_t cutting, position; /* where the next segment starts */
	uint32_t pulled, sent, retired;
	enum avp_status
		deferred_error; /* of request `cutting`, once those before it are complete */
	struct segment segments[WINDOW];
	struct staging staging;
};

/* Proxy-in. Segments: acknowledged <= retired <= placed <= fetched <= fetching <= announced. */
struct inbound {
	struct request_ring ring;
	uint32_t claimed; /* receives whose whole message has been placed */
	uint32_t announced, fetching, fetched, placed, retired, acknowledged;
	bool owes_ack;
	enum avp_status refusal,
		receive_failure; /* of segment `placed`, for the sender and for us */
	struct segment segments[WINDOW];
	struct staging staging;
};

enum phase {
	CONNECTING,
	ESTABLISHED,
	ENDED /* all that was posted has completed, and what is posted now is flushed */
};

struct connection {
	struct av_list node;
	struct session *session;
	uint32_t number;
	enum phase phase;
	bool is_passive;
	bool is_direct; /* the peer is a plain verbs program */
	bool may_send;  /* the peer has posted its receives */
	bool is_armed;
	bool must_disconnect, is_disconnected;
	uint64_t abandoned_at; /* when the client let go of it; else 0 */

	struct rdma_cm_id *id;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	unsigned sends_in_flight;
	struct ibv_mr *packets_mr;
	struct packet packets[PACKET_RECEIVES];

	struct outbound out;
	struct inbound in;
};

/* The high half of a wr_id; the low half of PACKET_RECEIVED is its buffer. */
enum work {
	PACKET_SENT,
	PACKET_RECEIVED,
	SEGMENT_FETCHED,
	DIRECT_SENT,
	DIRECT_RECEIVED
};

static inline struct avp_request *request_at(struct request_ring *ring, uint32_t count)
{
	return &ring->requests[count % AVP_QUEUE_DEPTH];
}

static inline bool is_last(const struct packet *segment)
{
	return segment->position + segment->length == segment->total;
}

static inline bool is_send(uint32_t opcode)
{
	return opcode == AVP_SEND || opcode == AVP_SEND_WITH_IMM;
}

/* Returns 0 or an errno. */
int create_queues(struct connection *connection);
int post_packet_receives(struct connection *connection);
void destroy_connection(struct connection *connection);

/* Each is false if the request must wait, or has ended the connection. */
bool post_work(struct connection *connection, enum work work, struct ibv_send_wr wr,
	       struct ibv_sge sge);
bool send_packet(struct connection *connection, const struct packet *packet);
bool post_receive(struct connection *connection, uint64_t wr_id, struct ibv_sge sge);

/* Completes the oldest request of the ring that `kind` names. */
void complete(struct connection *connection, enum avp_completion_kind kind, enum avp_status status,
	      const struct packet *segment);
/* False if the ring is full. */
bool add_request(struct connection *connection, enum avp_completion_kind kind,
		 const struct avp_request *request);

/* Does all that can be done without waiting. Returns whether there was anything. */
bool advance(struct connection *connection);
/* Whether a fence signal is outstanding, which no descriptor will announce. */
bool awaits_signal(const struct connection *connection);

/* Completes everything: the oldest send with this status, and the rest as flushed. */
void end_connection(struct connection *connection, enum avp_status oldest_send);
/* The same, and tells the peer. */
void break_connection(struct connection *connection, enum avp_status oldest_send);
