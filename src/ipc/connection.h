/* What stands behind a struct av_peer. Private to ipc/. */
#pragma once

#include <pthread.h>

#include "ipc/socket_message.h"
#include "os/engine.h"
#include "os/list.h"

/* Lock order: av_connections_lock, then a connection's lock. */
struct av_connection {
	struct av_peer peer;
	_Atomic unsigned references; /* one of them is the fabric's own, until the peer is gone */
	uint32_t fork_generation;
	struct av_list link;              /* in av_connections until the last reference goes */
	struct av_connection *same_place; /* the next one that av_connection_find would try */
	bool mapped;                      /* peer.arena is valid; written under both locks */

	pthread_mutex_t lock; /* guards the rest; only the engine replaces an open socket */
	struct av_watcher socket;
	struct av_timer retry;
	uint64_t retry_delay;
	uint32_t watched_events;
	bool dialled; /* we opened the socket */
	bool owes_hello, owes_ready;
	bool deaf; /* it will read nothing more */
	struct av_list outbox;
	size_t outbox_bytes;
};

/* Guards the tables, and is held while a socket has no owner that a forked child would close. */
extern pthread_mutex_t av_connections_lock;
extern struct av_list av_connections;
extern int av_own_arena_fd;

/* With av_connections_lock held. Find skips the gone; add returns NULL when out of memory. */
struct av_connection *av_connection_find(av_member_id member);
struct av_connection *av_connection_add(av_member_id member);

/* With the connection's lock held. */
void av_connection_flush(struct av_connection *connection);
void av_connection_retry_later(struct av_connection *connection);
/* True, with a retry arranged, while hellos are paused. */
bool av_connection_defer_hello(struct av_connection *connection);
void av_connection_empty_outbox(struct av_connection *connection);

/* On the engine, with no lock held. */
void av_connection_deliver(struct av_connection *connection, struct av_socket_message *packet);
void av_connection_deliver_own(struct av_connection *self);
void av_connection_came_up(struct av_connection *connection);
void av_connection_went(struct av_connection *connection);

/* In a forked child, with av_connections_lock held. */
void av_connections_forget(void);
