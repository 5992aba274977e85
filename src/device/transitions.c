/* Which changes of state a QP allows, and with which attributes. */
#include "device/transitions.h"

#include "device/transport.h"

/* The masks below are an RC QP's, with Q_Key added. Each type then drops what it lacks. */
enum {
	AT_INIT = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY,
	WHILE_READY = IBV_QP_CUR_STATE | AV_ATTRS_MIGRATION | IBV_QP_ACCESS_FLAGS |
		      IBV_QP_MIN_RNR_TIMER | IBV_QP_QKEY,
	WHILE_DRAINED = AT_INIT | IBV_QP_AV | AV_ATTRS_RELIABILITY | AV_ATTRS_MIGRATION,
};

/* A table ends with a row that leads to RESET, as every state does. */
struct transition {
	enum ibv_qp_state from, to;
	int required, optional;
};

static const struct transition usual[] = {
	{IBV_QPS_RESET, IBV_QPS_INIT, AT_INIT, 0},
	{IBV_QPS_INIT, IBV_QPS_INIT, 0, AT_INIT},
	{IBV_QPS_INIT, IBV_QPS_RTR, AV_ATTRS_PATH | AV_ATTRS_RESPONDING,
	 IBV_QP_ALT_PATH | (AT_INIT & ~IBV_QP_PORT)},
	{IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | AV_ATTRS_REQUESTING,
	 WHILE_READY},
	{IBV_QPS_RTS, IBV_QPS_RTS, 0, WHILE_READY},
	{IBV_QPS_RTS, IBV_QPS_SQD, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY},
	{IBV_QPS_SQD, IBV_QPS_RTS, 0, WHILE_READY},
	{IBV_QPS_SQD, IBV_QPS_SQD, 0, WHILE_DRAINED},
	{IBV_QPS_SQE, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY},
	{0},
};

static const struct transition of_dci[] = {
	{IBV_QPS_RESET, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT, 0},
	{IBV_QPS_INIT, IBV_QPS_INIT, IBV_QP_STATE, IBV_QP_PKEY_INDEX | IBV_QP_PORT},
	{IBV_QPS_INIT, IBV_QPS_RTR, IBV_QP_PATH_MTU, IBV_QP_PKEY_INDEX | IBV_QP_AV},
	{IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | AV_ATTRS_REQUESTING,
	 IBV_QP_MIN_RNR_TIMER},
	{IBV_QPS_RTS, IBV_QPS_RTS, IBV_QP_STATE, IBV_QP_MIN_RNR_TIMER},
	{0},
};

static const struct transition of_dct[] = {
	{IBV_QPS_RESET, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, 0},
	{IBV_QPS_INIT, IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER, 0},
	{0},
};

static const struct transition *transitions_of(enum ibv_qp_type type)
{
	if (type == AV_QPT_DCI)
		return of_dci;
	return type == AV_QPT_DCT ? of_dct : usual;
}

static int lacking(enum ibv_qp_type type, enum ibv_qp_state from)
{
	const struct av_transport_type *row = av_transport_type(type);

	return row->lacks | (from == IBV_QPS_SQD && !row->reliable ? IBV_QP_PORT : 0);
}

bool av_transition_check(enum ibv_qp_type type, enum ibv_qp_state from, enum ibv_qp_state to,
			 int mask, struct av_cause *cause)
{
	bool exists = to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET);
	int required = 0, allowed = IBV_QP_STATE;

	for (const struct transition *row = transitions_of(type); row->to; row++) {
		if (row->from == from && row->to == to) {
			exists = true;
			required = row->required & ~lacking(type, from);
			allowed |= required | (row->optional & ~lacking(type, from));
		}
	}
	/* The kernel strips from an XRC QP's mask what its half of a connection lacks. */
	if (av_transport_type(type)->names_srq || av_transport_type(type)->in_xrc_domain)
		allowed |= lacking(type, from) & ~IBV_QP_QKEY;
	if (!exists)
		return av_refuse(cause, TRANSITION, from, to);
	if (required & ~mask)
		return av_refuse(cause, MASK_MISSING, from, to, (unsigned)(required & ~mask), type);
	if (mask & ~allowed)
		return av_refuse(cause, MASK_EXTRA, from, to, (unsigned)(mask & ~allowed), type);
	return true;
}
