/* The messages of InfiniBand connection management, and their form as 256-byte datagrams. */
#pragma once

#include <stdint.h>

#include "wire/mad.h"

/* The values are the attribute ids. */
enum av_cm_kind {
	AV_CM_REQ = 0x10,
	AV_CM_MRA,
	AV_CM_REJ,
	AV_CM_REP,
	AV_CM_RTU,
	AV_CM_DREQ,
	AV_CM_DREP,
	AV_CM_SIDR_REQ,
	AV_CM_SIDR_REP
};

/* What a REJ or an MRA is about. */
enum av_cm_subject {
	AV_CM_ABOUT_REQ,
	AV_CM_ABOUT_REP,
	AV_CM_ABOUT_OTHER
};

enum av_cm_reason {
	AV_CM_REJ_TIMEOUT = 4,
	AV_CM_REJ_UNKNOWN_ID = 6,
	AV_CM_REJ_NO_LISTENER = 8,
	AV_CM_REJ_TRANSPORT = 9,
	AV_CM_REJ_GID = 12,
	AV_CM_REJ_MTU = 26,
	AV_CM_REJ_CONSUMER = 28,
	AV_CM_REJ_VENDOR_OPTION = 35
};

enum av_cm_sidr_status {
	AV_CM_SIDR_VALID,
	AV_CM_SIDR_NO_LISTENER,
	AV_CM_SIDR_REJECTED
};

enum av_cm_transport_type {
	AV_CM_RC = 0,
	AV_CM_UC = 1,
	AV_CM_EXTENDED = 3
};

#define AV_CM_EXTENDED_XRC 1
#define AV_CM_MAX_PRIVATE_DATA 224

/* Every field of every kind; those that a kind lacks are 0. Timeouts are exponents of 4.096 us. */
struct av_cm_message {
	enum av_cm_kind kind;
	uint64_t transaction;             /* opaque */
	uint32_t sender_id, recipient_id; /* a SIDR request id is the requester's */
	uint32_t service_prefix, space, port;
	uint32_t qp_number, eec_number, qkey, psn, pkey;
	uint32_t responder_resources, initiator_depth, flow_control, srq;
	uint32_t retry_count, rnr_retry_count;
	uint32_t transport, extended_transport;
	uint32_t sender_timeout, recipient_timeout, cm_retries, service_timeout;
	uint32_t mtu, sender_lid, recipient_lid, flow_label, rate, traffic_class, hop_limit;
	uint32_t service_level, subnet_local, ack_timeout, ack_delay;
	uint32_t about, reason, info_length; /* reason is also a SIDR_REP's status */
	uint32_t ece_vendor, ece_options;
	__be64 guid;
	union ibv_gid sender_gid, recipient_gid;
	uint8_t private_data[AV_CM_MAX_PRIVATE_DATA];
};

/* No length travels with private data: each kind has a field of fixed size. */
unsigned av_cm_private_size(enum av_cm_kind kind);

/* A value that is too wide for its field loses its high bits. */
void av_cm_encode(const struct av_cm_message *message, uint8_t mad[AV_MAD_BYTES]);
/* False unless it is a connection management datagram of a kind that we know. */
bool av_cm_decode(const uint8_t mad[AV_MAD_BYTES], struct av_cm_message *message);
