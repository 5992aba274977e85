/* Other members, as this process sees them: their shared memory, messages, and their death. */
#pragma once

#include "ipc/fabric.h"

#define AV_MESSAGE_MAX 4096

enum av_service {
	AV_SERVICE_MEMORY,
	AV_SERVICE_LOCAL_LINK,
	AV_SERVICE_CM,
	AV_SERVICE_INSPECT,
	AV_SERVICE_SCIF,
	AV_SERVICE_MAD,
	AV_SERVICE_COUNT
};

enum av_peer_state {
	AV_PEER_CONNECTING,
	AV_PEER_UP,
	AV_PEER_GONE
};

struct av_peer {
	av_member_id id;
	_Atomic enum av_peer_state state;
	/* The next three are valid from AV_PEER_UP until the last reference goes. */
	char *arena;
	int pages_fd;                         /* the file that holds its adopted pages */
	int pid;                              /* in our PID namespace; 0 if it has none there */
	void *_Atomic data[AV_SERVICE_COUNT]; /* each service's own state for this peer */
};

/* Any may be NULL. All but forget run on the engine thread, with no lock held. */
struct av_service_ops {
	/* fd is -1, or a descriptor that the callee now owns. data is 8-byte aligned. */
	void (*message)(struct av_peer *from, const void *data, size_t length, int fd);
	void (*up)(struct av_peer *peer); /* not for av_self */
	/* After the last message of a peer that has exited, been killed or called exec, even if it
	 * never came up. */
	void (*gone)(struct av_peer *peer);
	/*
	 * The last reference is going: free peer->data. Takes no lock of a caller of av_peer_put.
	 */
	void (*forget)(struct av_peer *peer);
};

/* Idempotent, and allowed before joining. Messages for a service without ops are dropped. */
void av_peer_serve(enum av_service service, const struct av_service_ops *ops);

/* This process as its own peer: always up, with arena == av_arena. Its messages loop back. */
extern struct av_peer *av_self;

/*
 * A counted reference, connecting first if need be. Never waits for the other process, and calls
 * no callback. NULL if the member is dead.
 */
struct av_peer *av_peer_get(av_member_id member);
void av_peer_hold(struct av_peer *peer);
void av_peer_put(struct av_peer *peer);
/* Waits until the peer has left AV_PEER_CONNECTING, and returns whether it is up. Not for the
 * engine. */
bool av_peer_await(struct av_peer *peer, uint64_t deadline);

/*
 * Reliable and ordered. Never blocks: what the socket does not take is queued. fd, unless -1, is
 * duplicated. Any lock may be held. Returns 0, ECONNRESET if the peer is gone, or ENOBUFS.
 */
int av_peer_send(struct av_peer *peer, enum av_service service, const void *data, size_t length,
		 int fd);

/*
 * Visits av_self and each peer that can touch our memory: those that are up, and those whose
 * handshake is about to end, whose arena is valid too. Holds no lock meanwhile, and allocates
 * nothing.
 */
void av_peer_each(void (*visit)(struct av_peer *peer, void *argument), void *argument);
