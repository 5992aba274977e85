/* Evidence: what the two ends' tables show about a cause, beyond its own values. */
#pragma once

#include "device/hooks.h"
#include "diag/text.h"
#include "ipc/peer.h"

/* Sentences go under the cause, a line each. A fix, if any, replaces the wording's. */
struct av_evidence {
	struct av_text text;
	const char *fix;
};

/* The other end of a QP's request. Whatever is not known is 0 or NULL. */
struct av_far_end {
	uint32_t qp_number;
	av_member_id member;
	struct av_peer *peer; /* a reference */
	char *arena;
};

/* As `QP 0x008011 (pid 4182, "server")`. */
void av_text_add_qp(struct av_text *text, uint32_t number, av_member_id member);

/* owner's table was searched for the key; other is the other end's. Either may be NULL. */
void av_key_evidence(const struct av_cause *cause, char *owner, char *other,
		     struct av_evidence *evidence);
/* For a QP that has no receive: whether RESET is why. arena may be NULL. */
void av_discarded_evidence(char *arena, uint32_t qp_number, struct av_evidence *evidence);
void av_peer_evidence(const struct av_incident *incident, const struct av_far_end *end,
		      struct av_evidence *evidence);
