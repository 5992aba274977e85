/* What travels on the socket between two members. Private to ipc/. Nothing here blocks. */
#pragma once

#include <sys/types.h>

#include "ipc/peer.h"

/* Lower kinds are services. */
enum {
	AV_SOCKET_MESSAGE_HELLO = 0x100, /* carries the sender's arena and pages file */
	AV_SOCKET_MESSAGE_READY,
	AV_SOCKET_MESSAGE_NOTICE, /* see notice.h */
};

struct av_socket_message_header {
	uint32_t kind;
	av_member_id sender;
};

struct av_socket_message {
	struct av_socket_message_header header;
	_Alignas(8) char data[AV_MESSAGE_MAX];
	size_t length;
	int fds[2]; /* -1 where none came */
};

/* A marked, non-blocking socket, or -1 with errno. */
int av_message_socket(void);

/* Returns 0 or an errno. */
int av_socket_message_send(int socket_fd, uint32_t kind, const void *data, size_t length,
			   const int *fds, size_t fd_count);
/* Returns 0, EAGAIN, or EPIPE once the other side has closed and all that it sent has been read. */
int av_socket_message_receive(int socket_fd, struct av_socket_message *packet, bool peek);
/* Discards the packet that was peeked at. */
void av_socket_message_skip(int socket_fd);
void av_socket_message_close_fds(struct av_socket_message *packet);
