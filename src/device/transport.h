/* What each type of QP is and does. */
#pragma once

#include "wire/packet.h"
#include "wire/qp_type.h"

struct av_transport_type {
	uint32_t opcodes;      /* that it may post, one bit each; 0 if it has no send queue */
	enum ibv_qp_type peer; /* the type at the other end; 0 if we have no such type */
	int lacks;             /* the attributes of ibv_modify_qp that it does not have */
	bool reliable, connected;
	bool receives;      /* it has a receive CQ, and a receive queue or an SRQ of its own */
	bool in_xrc_domain; /* it has no PD: each message names an SRQ of the domain */
	bool names_srq;     /* each of its requests does so */
	bool dynamic; /* DC: a connection lasts only for a request, and a failure spares the target
		       */
};

extern const struct av_transport_type av_transport_types[AV_QPT_DCT + 1];

/* The type may come from a program or a peer. An unknown one gives a row of zeros. */
static inline const struct av_transport_type *av_transport_type(enum ibv_qp_type type)
{
	return &av_transport_types[(unsigned)type <= AV_QPT_DCT ? type : 0];
}

/* The groups of attributes that a type may lack. */
enum {
	AV_ATTRS_RESPONDING = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	AV_ATTRS_REQUESTING = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	AV_ATTRS_RELIABILITY = AV_ATTRS_RESPONDING | AV_ATTRS_REQUESTING | IBV_QP_TIMEOUT,
	AV_ATTRS_PATH = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
	AV_ATTRS_MIGRATION = IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE,
};
