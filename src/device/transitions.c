/* Which changes of state a QP allows, and with which attributes. */
#include "device/transitions.h"

/* The masks below are an RC QP's, with Q_Key added. Each type then drops what it lacks. */
enum {
	AT_INIT = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY,
	RESPONDING = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	REQUESTING = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	PATH = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
	MIGRATION = IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE,
	RELIABILITY = RESPONDING | REQUESTING | IBV_QP_TIMEOUT,
	WHILE_READY = IBV_QP_CUR_STATE | MIGRATION | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER |
		      IBV_QP_QKEY,
	WHILE_DRAINED = AT_INIT | IBV_QP_AV | RELIABILITY | MIGRATION,
};

static const struct {
	enum ibv_qp_state from, to;
	int required, optional;
} transitions[] = {
	{IBV_QPS_RESET, IBV_QPS_INIT, AT_INIT, 0},
	{IBV_QPS_INIT, IBV_QPS_INIT, 0, AT_INIT},
	{IBV_QPS_INIT, IBV_QPS_RTR, PATH | RESPONDING, IBV_QP_ALT_PATH | (AT_INIT & ~IBV_QP_PORT)},
	{IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | REQUESTING, WHILE_READY},
	{IBV_QPS_RTS, IBV_QPS_RTS, 0, WHILE_READY},
	{IBV_QPS_RTS, IBV_QPS_SQD, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY},
	{IBV_QPS_SQD, IBV_QPS_RTS, 0, WHILE_READY},
	{IBV_QPS_SQD, IBV_QPS_SQD, 0, WHILE_DRAINED},
	{IBV_QPS_SQE, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY},
};

static int lacking(enum ibv_qp_type type, enum ibv_qp_state from)
{
	int fixed_port = from == IBV_QPS_SQD ? IBV_QP_PORT : 0;

	switch (type) {
	case IBV_QPT_UD:
		return RELIABILITY | PATH | MIGRATION | IBV_QP_ACCESS_FLAGS | fixed_port;
	case IBV_QPT_UC:
		return RELIABILITY | IBV_QP_QKEY | fixed_port;
	case IBV_QPT_XRC_SEND:
		return RESPONDING | IBV_QP_QKEY;
	case IBV_QPT_XRC_RECV:
		return REQUESTING | IBV_QP_QKEY;
	default:
		return IBV_QP_QKEY;
	}
}

bool av_transition_check(enum ibv_qp_type type, enum ibv_qp_state from, enum ibv_qp_state to,
			 int mask, struct av_cause *cause)
{
	bool exists = to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET);
	int required = 0, allowed = IBV_QP_STATE;

	for (size_t i = 0; i < AV_COUNT(transitions); i++) {
		if (transitions[i].from == from && transitions[i].to == to) {
			exists = true;
			required = transitions[i].required & ~lacking(type, from);
			allowed |= required | (transitions[i].optional & ~lacking(type, from));
		}
	}
	/* The kernel strips from an XRC QP's mask what its half of a connection lacks. */
	if (type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV)
		allowed |= lacking(type, from) & ~IBV_QP_QKEY;
	if (!exists)
		return av_refuse(cause, TRANSITION, from, to);
	if (required & ~mask)
		return av_refuse(cause, MASK_MISSING, from, to, (unsigned)(required & ~mask), type);
	if (mask & ~allowed)
		return av_refuse(cause, MASK_EXTRA, from, to, (unsigned)(mask & ~allowed), type);
	return true;
}
