/* Making connections and letting go of them, through rdma_cm. */
#pragma once

#include "scif/proxy/connection.h"

/* Both return 0 or an errno. After 0 from the second, the reply comes with the outcome. */
int start_listening(struct session *session, const union address *address);
int start_connecting(struct session *session, const union address *address);
void stop_listening(struct session *session);

void take_cm_events(struct session *session);

/* The client has no more use for it. It lingers until its last words have arrived. */
void abandon(struct connection *connection);
bool is_finished(const struct connection *connection);
