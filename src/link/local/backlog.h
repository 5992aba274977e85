/* Datagrams that have completed, and that their target's process cannot take yet. */
#pragma once

#include "link/local/remote.h"

/* A datagram on its way. It needs nothing of its QP, and may outlive it, as a packet would. */
struct av_local_datagram {
	const struct av_route *route;
	const struct av_port *source;
	uint32_t qkey;
	struct av_entry_head head;
	struct ibv_grh grh;
	struct av_buffers payload;
};

/* In datagram.c: one try to put it into the completion ring of the QP with this number. */
bool av_datagram_offer(struct av_local_datagram *datagram, struct av_remote *remote,
		       uint32_t number, enum av_need *need, struct av_cause *cause);

/* Whether that QP has a backlog, which a further datagram must not overtake. */
bool av_backlog_holds(uint32_t number);
/* Keeps a copy, for the engine to deliver. False, with a cause, if the datagram is lost. */
bool av_backlog_add(uint32_t number, const struct av_local_datagram *datagram,
		    struct av_cause *cause);
void av_backlog_after_fork(void);
