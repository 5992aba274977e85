/* Why nothing answers from another host, as far as this host can tell. */
#pragma once

#include "link/roce/session.h"
#include "link/roce/udp/complaints.h"

/* Fits av_flow.diagnose, for the flow of a session. */
void av_diagnose_silence(struct av_flow *flow, struct av_cause *cause);
struct av_cause av_cause_of_complaint(struct av_complaint complaint, const struct av_route *route,
				      uint32_t peer_qp, enum ibv_mtu mtu);

/* Fits av_link.describe_path. */
void av_describe_path(const struct av_route *route, char *text, size_t size);
