/* One end of a connection, from the request until the last thread or mapping lets go of it. */
#pragma once

#include <pthread.h>
#include <scif.h>

#include "ipc/peer.h"
#include "os/engine.h"
#include "os/list.h"
#include "scif/channel.h"

struct link {
	_Atomic unsigned references;
	struct av_peer *peer;
	struct channel *channel;
	struct side *mine, *theirs;
	struct scif_portID remote;
	_Atomic bool hung_up;
	struct av_list node; /* in a listener's requests, or among the closed that linger */

	pthread_mutex_t socket_lock;
	int socket; /* the endpoint's descriptor; -1 once that is closed */
	struct av_watcher watcher;
	struct av_timer timeout;

	pthread_mutex_t sending, receiving; /* each is held for a whole call */
	uint32_t write_at, read_at;
	uint32_t tokens_owed;

	pthread_mutex_t windows_lock;
	uint32_t lingering_windows, next_slot;
	uint64_t next_offset;

	struct av_list late; /* these two are under the lock of late.c */
	bool hurried;
};

/* Returns the channel's file, which the caller closes; -1 with errno. */
int channel_create(void);
/* NULL unless the file is a channel and can be mapped. */
struct channel *channel_map(int fd);
void channel_unmap(struct channel *channel);

/* Takes over the channel and a reference to the peer, also when it fails. */
struct link *link_create(struct av_peer *peer, struct channel *channel, bool is_caller);
void link_hold(struct link *link);
void link_put(struct link *link);

/* From here on, the link hears when the other end of its socket closes. Returns 0 or an errno. */
int link_watch(struct link *link);
/* For a peer that has died. */
void link_hang_up(struct link *link);
/* Tells the peer, wakes our own waiters, and gives up the socket without closing it. */
void link_shut(struct link *link);

/* Whether ours was the first verdict on the request. */
bool link_decide(struct link *link, enum verdict verdict);

static inline bool link_is_broken(const struct link *link)
{
	return link->peer->state == AV_PEER_GONE || atomic_load(&link->hung_up) ||
	       atomic_load(&link->theirs->closed) || atomic_load(&link->mine->closed);
}

static inline uint64_t link_peer_pid(const struct link *link)
{
	return link->peer->state == AV_PEER_CONNECTING ? 0 : (uint64_t)link->peer->pid;
}

/* Reports a call on a broken link, and returns ECONNRESET. */
int link_report_reset(const struct link *link, const char *call);
/* The same, for a call that programs make in order to find the end. */
int link_note_reset(const struct link *link, const char *call);

/* Sleeps while the futex holds the value. False if a signal without SA_RESTART came. */
bool sleep_on(_Atomic uint32_t *futex, uint32_t value);
void wake_all(_Atomic uint32_t *futex);

void ring_bell(struct side *side);
/* Waits until ready or broken. False if a signal came first. */
bool link_await(struct link *link, bool (*ready)(const struct link *link, uint32_t argument),
		uint32_t argument);
