/* Endpoints, found by their descriptors. */
#pragma once

#include "scif/link.h"

enum stage {
	UNBOUND,
	BOUND,
	LISTENING,
	CONNECTING, /* until scif_connect has told the program the outcome */
	CONNECTED,
};

struct endpoint {
	int fd;
	uint32_t generation; /* av_fork_generation at its birth */
	enum stage stage;
	uint16_t port;
	struct link *link; /* from CONNECTING on */
	struct av_list node;

	int backlog;
	struct av_list requests;
};

/*
 * Guards every endpoint and the ports, and is never held while waiting for a peer. Lock order: this
 * one, a link's windows_lock or stream locks, its socket_lock.
 */
extern pthread_mutex_t endpoints_lock;
extern struct av_list endpoints; /* without the inherited */

/* Joins the fabric, also after a fork. Returns 0 or an errno. */
int start_library(const char *call);

/* Confirming that the program has not closed the descriptor behind our back costs a system call. */
enum lookup {
	QUICK,
	CONFIRMED
};

/* With the lock held. The first is silent. */
struct endpoint *endpoint_at(int fd);
int find_endpoint(const char *call, scif_epd_t epd, enum lookup how, struct endpoint **endpoint);
/* NULL without memory. What had the number before goes to *stale, for finish_closing. */
struct endpoint *add_endpoint(int fd, struct link **stale);

/* Without the lock. */
int check_endpoint(const char *call, scif_epd_t epd);
/* A counted reference to the link of a connected endpoint, which may be broken. */
int find_link(const char *call, scif_epd_t epd, enum lookup how, struct link **link);
/* The same, but a broken link is an error. */
int find_live_link(const char *call, scif_epd_t epd, enum lookup how, struct link **link);
/* Completes the link's transfers, shuts it, drops its windows and puts it. NULL is allowed. */
void finish_closing(struct link *link);
