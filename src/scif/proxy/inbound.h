/* Proxy-in: from the peer to the client's memory. */
#pragma once

#include "scif/proxy/connection.h"

/* False for a segment that does not follow from those before it. */
bool take_announcement(struct connection *connection, const struct packet *packet);
void take_direct_message(struct connection *connection, const struct ibv_wc *wc);

/* Both return whether they did anything. */
bool advance_inbound(struct connection *connection);
bool acknowledge(struct connection *connection);

/* As the connection ends: completes what has already arrived. */
void finish_inbound(struct connection *connection);
