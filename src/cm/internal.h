/* What the files of the connection manager share. All of it needs av_cm_lock. */
#pragma once

#include "cm/cm.h"
#include "diag/report.h"
#include "os/clock.h"

/* Linux's values. A peer may take 4.3 s to answer, or 69 s once it has acknowledged. */
#define AV_CM_RESPONSE_TIMEOUT 20
#define AV_CM_SERVICE_TIMEOUT 24
#define AV_CM_RETRIES 15

extern const struct av_cm_client *av_cm_client;

static inline uint64_t av_cm_duration(unsigned exponent)
{
	return UINT64_C(4096) << exponent;
}

static inline bool av_cm_is_datagram(const struct av_cm_id *id)
{
	return id->qp_type == IBV_QPT_UD;
}

/* id.c */
void av_cm_notify(struct av_cm_id *id, const struct av_cm_event *event);
#define av_cm_raise(id, name, ...) \
	av_cm_notify(id, &(struct av_cm_event){.type = AV_CM_EVENT_##name, __VA_ARGS__})
struct av_cm_id *av_cm_find_listener(uint16_t space, const struct av_cm_address *address);
/* Gives a bound wildcard the address that its connection uses. */
void av_cm_narrow(struct av_cm_id *id, const struct av_cm_address *address);
uint32_t av_cm_random(void);

/* route.c */
/* Fills in the near end of a path; false unless the device has this address. */
bool av_cm_locate(const struct av_cm_address *address, struct av_cm_path *path);
void av_cm_complete_path(struct av_cm_id *id);
struct ibv_ah_attr av_cm_ah_attr(const struct av_cm_path *path);
/* Timeouts are exponents. This one is for a responder with this delay, over the id's path. */
uint8_t av_cm_path_timeout(const struct av_cm_id *id, uint8_t ack_delay);
uint8_t av_cm_ack_timeout(const struct av_cm_id *id);

/* registry.c */
void av_cm_registry_reset(void);
/* Gives the id a connection over the transport. A remote_id that is not 0 makes it the passive
 * side.
 */
int av_cm_register(struct av_cm_id *id, const struct av_cm_transport *transport,
		   uint32_t remote_id);
void av_cm_free(struct av_cm_id *id);
/* Frees a destroyed id, at once or when the wire can no longer repeat a message to it. */
void av_cm_retire(struct av_cm_id *id);
struct av_cm_id *av_cm_with_local_id(uint32_t local_id);
struct av_cm_id *av_cm_find_local(const struct av_cm_transport *from, uint32_t local_id);
struct av_cm_id *av_cm_find_passive(const struct av_cm_transport *from, uint32_t remote_id);
void av_cm_each_connection(struct av_peer *peer, void (*visit)(struct av_cm_id *id));
/* Call after a change to resend_at or deadline. */
void av_cm_schedule(struct av_cm_id *id);

/* connection.c */
void av_cm_receive(const struct av_cm_transport *from, const struct av_cm_message *message);
void av_cm_request_returned(const struct av_cm_transport *from,
			    const struct av_cm_message *request);
void av_cm_peer_lost(struct av_cm_id *id);
void av_cm_resend(struct av_cm_id *id, uint64_t now);
void av_cm_time_out(struct av_cm_id *id);
/* Tells the peer that the id is being destroyed. */
void av_cm_abandon(struct av_cm_id *id);

/* late.c */
/* av_cm_receive, at once or when --chaos lets the message through. */
void av_cm_arrive(const struct av_cm_transport *from, const struct av_cm_message *message);
/* The peer has gone, and its messages must not be overtaken by that. */
void av_cm_deliver_late(const struct av_peer *peer);
void av_cm_forget_late(void);

/* parting.c */
/* Call after each change of state, before the peer or the program can learn of it. */
void av_cm_update_parting(struct av_cm_id *id);

/* messages.c */
uint64_t av_cm_new_transaction(const struct av_cm_id *id);
struct av_cm_message av_cm_message(const struct av_cm_id *id, enum av_cm_kind kind);
/*
 * Each of these three records what it offers in the id, and fails if the private data is too long.
 */
int av_cm_make_request(struct av_cm_id *id, const struct av_cm_terms *terms,
		       struct av_cm_message *request);
int av_cm_make_reply(struct av_cm_id *id, const struct av_cm_terms *terms,
		     struct av_cm_message *reply);
int av_cm_make_rejection(const struct av_cm_id *id, enum av_cm_reason reason,
			 const struct av_cm_terms *terms, struct av_cm_message *rejection);
/* Refuses a message that belongs to no id. */
void av_cm_turn_away(const struct av_cm_transport *from, const struct av_cm_message *message,
		     enum av_cm_reason reason);
/* Records the peer's offer in the id. The result points into the message. */
struct av_cm_terms av_cm_take_terms(struct av_cm_id *id, const struct av_cm_message *message);

/* request.c */
void av_cm_admit(const struct av_cm_transport *from, const struct av_cm_message *request);

/* grace.c */
void av_cm_remember_server(const struct av_cm_id *id);
bool av_cm_awaits_listener(struct av_cm_id *id, uint64_t now);

/* unread.c */
/* Whether the QP has received a message whose completion the program has yet to poll. */
bool av_cm_has_unread_message(uint32_t qp_number);

/* explain.c */
/* Reports a cause that concerns an address, and returns its errno. */
int av_cm_explain(enum av_severity severity, const char *what, const struct av_cm_address *address,
		  const struct av_cause *cause);
#define av_cm_report(severity, what, address, name, ...) \
	av_cm_explain(severity, what, address, &(struct av_cause){AV_CAUSE_##name, {__VA_ARGS__}})
int av_cm_wrong_state(const struct av_cm_id *id, const char *call);
void av_cm_explain_no_listener(const struct av_cm_id *id);
int av_cm_explain_taken(const char *call, const struct av_cm_port *wanted,
			const struct av_cm_port *holder, int error);
