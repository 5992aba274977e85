/* Causes: why something was refused, with the values that show it. All else derives from them. */
#pragma once

#include <infiniband/verbs.h>

#include "os/util.h"

#define AV_CAUSE_VALUES 6

/*
 * Each file in causes/ lists AV_CAUSE(NAME, "stable-code", outcome, "values"). The values are named
 * in order; a suffix says how one prints: none for decimal, :signed, :x for hexadecimal, :time for
 * nanoseconds, :device for an index, :port for an av_port_id, or the name of a set of constants
 * (:access, :state, :mask, :opcode, :qptype, :mtu, :status, :errno).
 */
enum av_cause_code {
	AV_NO_CAUSE,
#define AV_CAUSE(name, code, outcome, values) AV_CAUSE_##name,
#include "cause/all.def"
#undef AV_CAUSE
	AV_CAUSE_COUNT
};

/* Plain data, so that it can travel between processes. */
struct av_cause {
	enum av_cause_code code;
	uint64_t value[AV_CAUSE_VALUES];
};

/* Fills in a cause, and is false, so that a check can end with `return av_refuse(...)`. */
#define av_refuse(cause, name, ...) \
	av_set_cause(cause, (struct av_cause){AV_CAUSE_##name, {__VA_ARGS__}})

static inline bool av_set_cause(struct av_cause *cause, struct av_cause value)
{
	*cause = value;
	return false;
}

enum av_effect {
	AV_EFFECT_CALL,    /* a call fails with error */
	AV_EFFECT_LOCAL,   /* a request fails, and only its own QP with it */
	AV_EFFECT_NAK,     /* the responder refuses, and both QPs fail; UC and UD drop instead */
	AV_EFFECT_RNR,     /* the responder asks for a retry; UC and UD drop instead */
	AV_EFFECT_SILENCE, /* nothing answers; UC and UD drop instead */
	AV_EFFECT_EVENT,   /* an asynchronous event, and no completion */
	AV_EFFECT_NONE,    /* a warning, a finding or a wait */
};

#define AV_NO_EVENT (-1)

struct av_outcome {
	enum av_effect effect;
	int error;                         /* errno */
	enum ibv_wc_status status;         /* the requester's */
	enum ibv_wc_status receive_status; /* of the receive that the request had claimed */
	int event;                         /* the responder's enum ibv_event_type, or AV_NO_EVENT */
	uint8_t vendor_error;              /* as a ConnectX gives it */
};

struct av_outcome av_outcome(const struct av_cause *cause);

/* The AETH syndrome for AV_EFFECT_NAK, and the mlx5 CQE syndrome for any failed status. */
uint8_t av_nak_syndrome(enum ibv_wc_status status);
uint8_t av_cqe_syndrome(enum ibv_wc_status status);

const char *av_cause_name(enum av_cause_code code);
const char *av_cause_value_names(enum av_cause_code code);
