/* Requests for a connection, as they travel to a listener and wait there. */
#pragma once

#include "scif/endpoint.h"

/* Makes the engine take requests. Idempotent. */
void serve_requests(void);

/* With endpoints_lock held, which keeps its two messages together. Returns 0 or an errno. */
int send_request(struct link *link, uint16_t own_port, int channel_fd, int callee_socket);
/* Lets the listener know that a request has been decided without it. */
void announce_withdrawal(struct link *link);
/* Does nothing unless the request is still pending. */
void withdraw_request(struct link *link);

/* With endpoints_lock held: when a listener closes, and in a forked child. */
void refuse_requests(struct endpoint *listener);
void forget_requests(struct endpoint *listener);
