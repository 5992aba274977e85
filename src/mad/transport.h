/* How messages travel: to a process on this host through shared memory, to another host through
 * QP 1. */
#pragma once

#include <pthread.h>

#include "ipc/peer.h"
#include "link/roce/mad.h"
#include "wire/cm_mad.h"

struct av_cm_transport {
	struct av_peer *peer; /* NULL on the wire, where messages get lost and repeated */
	struct av_mad_path path;
};

/* The one lock of the connection manager. */
extern pthread_mutex_t av_cm_lock;

/* These run under av_cm_lock, on the engine thread or within av_cm_watch. */
struct av_cm_transport_ops {
	void (*arrived)(const struct av_cm_transport *from, const struct av_cm_message *message);
	/* A local peer had no room for this request of ours. */
	void (*returned)(const struct av_cm_transport *from, const struct av_cm_message *request);
	void (*gone)(struct av_peer *peer);
};

void av_cm_transport_start(const struct av_cm_transport_ops *ops);
void av_cm_transport_forget_parent(void);

/*
 * For a thread that is about to sleep: spins briefly for a local peer's next message, or until
 * done, and handles it. That saves waking the engine and then the thread. It drops the lock
 * meanwhile.
 */
void av_cm_watch(bool (*done)(void *argument), void *argument);

/* False while a link on the way is down. */
bool av_cm_is_reachable(const struct av_cm_transport *transport);
/* Returns false if a local peer cannot be given the message. */
bool av_cm_transmit(const struct av_cm_transport *transport, const uint8_t mad[AV_MAD_BYTES]);
void av_cm_transmit_message(const struct av_cm_transport *transport,
			    const struct av_cm_message *message);
/* Makes the sender of a request send it again later. On the wire, silence does that. */
void av_cm_return(const struct av_cm_transport *transport, const struct av_cm_message *request);

bool av_cm_same_remote(const struct av_cm_transport *a, const struct av_cm_transport *b);
