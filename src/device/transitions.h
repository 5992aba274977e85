/* Which changes of state a QP allows, and with which attributes. */
#pragma once

#include "cause/cause.h"

bool av_transition_check(enum ibv_qp_type type, enum ibv_qp_state from, enum ibv_qp_state to,
			 int mask, struct av_cause *cause);
