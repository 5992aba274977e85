/*
 * A session: one client, with a thread, queues and staging of its own. Sessions share nothing, so
 * whatever a client does or fails to do holds up only itself.
 */
#pragma once

#include <rdma/rdma_cma.h>

#include "os/list.h"
#include "scif/proxy/queue.h"
#include "scif/proxy/regions.h"

struct connection;

struct session {
	scif_epd_t epd; /* SCIF_OPEN_FAILED once the client has gone */
	struct scif_portID client;
	bool greeted;
	bool is_over;       /* the client has gone or must go */
	bool is_connecting; /* no command is read until the reply to CONNECT */
	struct queue commands, notices;

	struct rdma_event_channel *events;
	struct ibv_comp_channel *completions; /* made with the first connection */
	struct rdma_cm_id *listeners[AVP_MAX_LISTENERS];
	unsigned listener_count;

	struct av_list connections; /* also those that the client has let go of */
	struct connection *by_number[AVP_MAX_CONNECTIONS];
	struct regions regions;
};

/* Serves the client until it has gone, and closes the endpoint. */
void run_session(scif_epd_t epd, struct scif_portID client);

void notify(struct session *session, struct notice notice);
void reply(struct session *session, int error, uint32_t subject);
/* Waits for the session's SCIF transfers so far. */
void await_transfers(struct session *session);
/* One line on stderr about this client. */
void remark(const struct session *session, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
