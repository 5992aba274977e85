/*
 * Requests to the cluster's init. Each is one datagram, so init never waits for a client. It
 * carries a socket on which the one reply comes, and whose closing tells init that the client has
 * gone.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum av_control_kind {
	AV_CONTROL_RUN,
	AV_CONTROL_CRASH,
	AV_CONTROL_ISOLATE,
	AV_CONTROL_RESTORE,
};

/* Only AV_CONTROL_RUN has more than the first. */
enum {
	AV_CONTROL_REPLY_FD,
	AV_CONTROL_TEXT_FD, /* the command, and then variables; each ends with a zero byte */
	AV_CONTROL_STDIN_FD,
	AV_CONTROL_FDS = AV_CONTROL_STDIN_FD + 3
};

struct av_control_request {
	uint32_t kind, host, from_host;
	bool terminal; /* stdin becomes the command's controlling terminal */
};

struct av_control_reply {
	int error; /* EHOSTDOWN if the host had crashed before, ECONNRESET if it did meanwhile */
	int wait_status;
};

/* Each returns a descriptor, or -1 with errno. */
int av_control_listen(void);
/* The reply comes on the result. fds is NULL, or has all but the first filled in. */
int av_control_send(struct av_control_request request, int fds[AV_CONTROL_FDS]);

/* False if no sound request was waiting. Descriptors that did not come are -1. */
bool av_control_receive(int listener, struct av_control_request *request, int fds[AV_CONTROL_FDS]);
/* Both close the descriptor. */
void av_control_reply(int fd, struct av_control_reply reply);
struct av_control_reply av_control_await(int fd);
