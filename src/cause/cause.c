/* From a cause to what hardware shows for it. */
#include "cause/cause.h"

#include <errno.h>

/* The outcomes that the lists in causes/ may name. */
#define CALL(error)                                                                           \
	{                                                                                     \
		AV_EFFECT_CALL, error, IBV_WC_GENERAL_ERR, IBV_WC_GENERAL_ERR, AV_NO_EVENT, 0 \
	}
#define LOCAL(status, vendor)                                                               \
	{                                                                                   \
		AV_EFFECT_LOCAL, EIO, IBV_WC_##status, IBV_WC_##status, AV_NO_EVENT, vendor \
	}
#define NAK(status, receive, event, vendor)                                          \
	{                                                                            \
		AV_EFFECT_NAK, EIO, IBV_WC_##status, IBV_WC_##receive, event, vendor \
	}
#define ACCESS_NAK NAK(REM_ACCESS_ERR, LOC_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR, 0x88)
#define REQUEST_NAK NAK(REM_INV_REQ_ERR, REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR, 0x8a)
#define RECEIVE_NAK NAK(REM_OP_ERR, LOC_PROT_ERR, AV_NO_EVENT, 0x89)
#define RNR                                                                                    \
	{                                                                                      \
		AV_EFFECT_RNR, EIO, IBV_WC_RNR_RETRY_EXC_ERR, IBV_WC_GENERAL_ERR, AV_NO_EVENT, \
			0x87                                                                   \
	}
#define SILENCE                                                                                \
	{                                                                                      \
		AV_EFFECT_SILENCE, EIO, IBV_WC_RETRY_EXC_ERR, IBV_WC_GENERAL_ERR, AV_NO_EVENT, \
			0x81                                                                   \
	}
#define EVENT(event)                                                                   \
	{                                                                              \
		AV_EFFECT_EVENT, EIO, IBV_WC_GENERAL_ERR, IBV_WC_GENERAL_ERR, event, 0 \
	}
#define ADVICE                                                                    \
	{                                                                         \
		AV_EFFECT_NONE, 0, IBV_WC_SUCCESS, IBV_WC_SUCCESS, AV_NO_EVENT, 0 \
	}

static const struct {
	const char *name, *values;
	struct av_outcome outcome;
} causes[AV_CAUSE_COUNT] = {
	[AV_NO_CAUSE] = {"none", "", ADVICE},
#define AV_CAUSE(name, code, outcome, values) [AV_CAUSE_##name] = {code, values, outcome},
#include "cause/all.def"
#undef AV_CAUSE
};

/* A code may have come from another process. */
static unsigned known(enum av_cause_code code)
{
	return (unsigned)code < AV_CAUSE_COUNT ? code : AV_NO_CAUSE;
}

/* What hardware does around a completion with this status, whatever led to it. */
static struct av_outcome outcome_of_status(enum ibv_wc_status status)
{
	struct av_outcome local = LOCAL(GENERAL_ERR, 0);

	switch (status) {
	case IBV_WC_REM_ACCESS_ERR:
		return (struct av_outcome)ACCESS_NAK;
	case IBV_WC_REM_INV_REQ_ERR:
		return (struct av_outcome)REQUEST_NAK;
	case IBV_WC_REM_OP_ERR:
		return (struct av_outcome)RECEIVE_NAK;
	case IBV_WC_RNR_RETRY_EXC_ERR:
		return (struct av_outcome)RNR;
	case IBV_WC_RETRY_EXC_ERR:
		return (struct av_outcome)SILENCE;
	default:
		local.status = local.receive_status = status;
		return local;
	}
}

struct av_outcome av_outcome(const struct av_cause *cause)
{
	struct av_outcome outcome = causes[known(cause->code)].outcome;

	if (cause->code == AV_CAUSE_INJECTED_STATUS)
		return outcome_of_status((enum ibv_wc_status)cause->value[0]);
	if (cause->code == AV_CAUSE_INJECTED_ERRNO)
		outcome.error = (int)cause->value[0];
	return outcome;
}

uint8_t av_nak_syndrome(enum ibv_wc_status status)
{
	if (status == IBV_WC_REM_INV_REQ_ERR)
		return 0x61;
	return status == IBV_WC_REM_ACCESS_ERR ? 0x62 : 0x63;
}

uint8_t av_cqe_syndrome(enum ibv_wc_status status)
{
	static const uint8_t syndromes[] = {
		[IBV_WC_LOC_LEN_ERR] = 0x01,    [IBV_WC_LOC_QP_OP_ERR] = 0x02,
		[IBV_WC_LOC_PROT_ERR] = 0x04,   [IBV_WC_WR_FLUSH_ERR] = 0x05,
		[IBV_WC_MW_BIND_ERR] = 0x06,    [IBV_WC_BAD_RESP_ERR] = 0x10,
		[IBV_WC_LOC_ACCESS_ERR] = 0x11, [IBV_WC_REM_INV_REQ_ERR] = 0x12,
		[IBV_WC_REM_ACCESS_ERR] = 0x13, [IBV_WC_REM_OP_ERR] = 0x14,
		[IBV_WC_RETRY_EXC_ERR] = 0x15,  [IBV_WC_RNR_RETRY_EXC_ERR] = 0x16,
		[IBV_WC_REM_ABORT_ERR] = 0x22,
	};

	return status < AV_COUNT(syndromes) && syndromes[status] ? syndromes[status] : 0xff;
}

const char *av_cause_name(enum av_cause_code code)
{
	return causes[known(code)].name;
}

const char *av_cause_value_names(enum av_cause_code code)
{
	return causes[known(code)].values;
}
