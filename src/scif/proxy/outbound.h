/* Proxy-out: from the client's memory to the peer. */
#pragma once

#include "scif/proxy/connection.h"

/* Returns whether it did anything. */
bool advance_outbound(struct connection *connection);
/* The oldest segments are in the peer's memory. */
void retire_sent(struct connection *connection, uint32_t count);
/* False for an ACK that makes no sense. */
bool take_ack(struct connection *connection, const struct packet *ack);
