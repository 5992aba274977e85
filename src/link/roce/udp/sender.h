/* Outboxes that lead to the network. */
#pragma once

#include "link/roce/rc/outbox.h"

struct av_destination {
	const struct av_port *from;
	union ibv_gid source, gid;
	uint8_t traffic_class;
	uint8_t hop_limit; /* only for multicast */
};

/* Lends an empty outbox, never two to one thread. */
struct av_outbox *av_sender_open(const struct av_destination *destination);
/* Flushes it. Returns 0, or the errno for which some packets were lost. */
int av_sender_close(struct av_outbox *outbox);

/* Returns once every outbox that was open has been closed. Hold no lock. */
void av_senders_wait(void);
void av_senders_forget(void);
