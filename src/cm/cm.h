/*
 * The connection manager: rdma_cm ids, with Linux's states, events and errors. All calls but
 * av_cm_start need av_cm_lock, never wait for another process, and return 0 or an errno.
 */
#pragma once

#include "cm/port_table.h"
#include "device/timing.h"
#include "mad/transport.h"
#include "os/list.h"
#include "topology/ports.h"

#define AV_CM_UDP_QKEY 0x01234567

/* The values of librdmacm's enum rdma_cm_event_type, whose header clashes with the kernel's. */
enum av_cm_event_type {
	AV_CM_EVENT_ADDR_RESOLVED = 0,
	AV_CM_EVENT_ADDR_ERROR = 1,
	AV_CM_EVENT_ROUTE_RESOLVED = 2,
	AV_CM_EVENT_ROUTE_ERROR = 3,
	AV_CM_EVENT_CONNECT_REQUEST = 4,
	AV_CM_EVENT_CONNECT_RESPONSE = 5,
	AV_CM_EVENT_UNREACHABLE = 7,
	AV_CM_EVENT_REJECTED = 8,
	AV_CM_EVENT_ESTABLISHED = 9,
	AV_CM_EVENT_DISCONNECTED = 10,
	AV_CM_EVENT_DEVICE_REMOVAL = 11,
	AV_CM_EVENT_MULTICAST_JOIN = 12,
	AV_CM_EVENT_TIMEWAIT_EXIT = 15
};

enum av_cm_state {
	AV_CM_IDLE,
	AV_CM_BOUND,
	AV_CM_ADDRESS_RESOLVED,
	AV_CM_ROUTE_RESOLVED,
	AV_CM_LISTENING,
	/* From here on there is, or was, a connection. */
	AV_CM_REQ_SENT,
	AV_CM_REQ_RECEIVED,
	AV_CM_REP_SENT,
	AV_CM_REP_RECEIVED,
	AV_CM_ESTABLISHED,
	AV_CM_DREQ_SENT,
	AV_CM_DREQ_RECEIVED,
	AV_CM_TIME_WAIT,
	AV_CM_CLOSED
};

/* What one side offers. An event holds the peer's, with the two depths seen from our side. */
struct av_cm_terms {
	uint32_t qp_number, qkey;
	uint8_t responder_resources, initiator_depth, retry_count, rnr_retry_count;
	bool flow_control, srq;
	uint32_t ece_vendor, ece_options;
	const uint8_t *private_data;
	unsigned private_length;
};

struct av_cm_event {
	enum av_cm_event_type type;
	int status;
	struct av_cm_terms terms;
	struct ibv_ah_attr ah; /* where datagrams go */
};

struct av_cm_path {
	const struct av_port *port; /* NULL until the id is bound to the device */
	union ibv_gid sgid, dgid;
	uint8_t gid_index;
	bool remote;   /* it leads out through the network */
	bool complete; /* the rest is valid */
	enum ibv_mtu mtu;
	uint32_t flow_label;
	uint8_t traffic_class, hop_limit, service_level, packet_lifetime;
};

struct av_cm_connection {
	struct av_cm_transport transport;
	uint32_t local_id, remote_id;
	uint64_t transaction;
	uint32_t local_qp, remote_qp, receive_psn, send_psn;
	uint8_t responder_resources, initiator_depth, retry_count, rnr_retry_count;
	uint8_t response_timeout, cm_retries;
	uint8_t peer_ack_delay;           /* from its REP */
	uint16_t peer_host, peer_crashes; /* of a local peer, as the connection began */
	bool passive, acknowledged, disconnect_wanted;
	uint64_t resend_at, resend_interval, deadline;
	bool dreq_held;
	struct av_allowance allowance;   /* for a late listener, and then for a held DREQ */
	uint8_t last_sent[AV_MAD_BYTES]; /* zero if there is nothing to repeat */
	struct av_parting *parting;
	struct av_list by_local_id, by_remote_id, timed;
};

struct av_cm_id {
	void *owner; /* the API's; NULL once the id is destroyed */
	enum av_cm_state state;
	enum ibv_qp_type qp_type;
	struct av_cm_port source;
	struct av_cm_address destination;
	av_cm_claim claim;
	bool family_chosen, ack_timeout_chosen;
	uint8_t type_of_service, ack_timeout;
	uint32_t qkey;
	struct av_cm_path path;
	struct av_cm_connection connection;
	struct av_list node; /* among the listeners, or among destroyed ids that linger */
};

/* Both run under av_cm_lock, and call nothing here. */
struct av_cm_client {
	void (*event)(struct av_cm_id *id, const struct av_cm_event *event);
	/* Gives a new id an owner, or returns false if the listener has no room for it. */
	bool (*request)(struct av_cm_id *listener, struct av_cm_id *id,
			const struct av_cm_event *event);
};

/* Idempotent. Precedes joining the fabric, so that no message is missed. */
void av_cm_start(const struct av_cm_client *client);

/* qp_type counts only in RDMA_PS_IB. NULL with errno. */
struct av_cm_id *av_cm_create(uint16_t space, enum ibv_qp_type qp_type, void *owner);
/* Rejects or disconnects, as the state demands. No event follows. */
void av_cm_destroy(struct av_cm_id *id);
/* For an id whose device has gone: destroys it, and returns a closed one with the same owner. */
struct av_cm_id *av_cm_remove(struct av_cm_id *id);

int av_cm_set_reusable(struct av_cm_id *id, bool reusable);
int av_cm_set_one_family(struct av_cm_id *id, bool one_family);
int av_cm_set_ack_timeout(struct av_cm_id *id, uint8_t timeout);

int av_cm_bind(struct av_cm_id *id, const struct av_cm_address *address);
int av_cm_listen(struct av_cm_id *id);
int av_cm_resolve_address(struct av_cm_id *id, const struct av_cm_address *source,
			  const struct av_cm_address *destination);
/* wanted, unless NULL, gives the MTU and what follows it in the path. */
int av_cm_resolve_route(struct av_cm_id *id, const struct av_cm_path *wanted);
/* Membership belongs to QPs, so this only works out the group's address. */
int av_cm_join(struct av_cm_id *id, const struct av_cm_address *group, struct av_cm_event *joined);

int av_cm_connect(struct av_cm_id *id, const struct av_cm_terms *terms);
/* Answers a request with terms, or a reply with NULL. */
int av_cm_accept(struct av_cm_id *id, const struct av_cm_terms *terms);
int av_cm_reject(struct av_cm_id *id, enum av_cm_reason reason, const struct av_cm_terms *terms);
int av_cm_disconnect(struct av_cm_id *id);
/* Data has arrived on the QP, which shows that the peer is ready. */
int av_cm_data_arrived(struct av_cm_id *id);

/* The attributes that move the id's QP to attr->qp_state. */
int av_cm_qp_attr(const struct av_cm_id *id, struct ibv_qp_attr *attr, int *mask);

/* Resends and gives up as is due at that time. The engine calls it. */
void av_cm_expire(uint64_t now);
