/* This process's share of UDP port 4791, which it has from the keeper. */
#pragma once

#include "link/roce/keeper/protocol.h"

/* Both run with no lock of this layer held. */
struct av_seat_user {
	/* Close the socket that was given before, and receive from this one, unless it is -1. */
	void (*use_socket)(int fd);
	/* On the engine thread: a packet that came through the keeper. */
	void (*relayed)(struct av_envelope *envelope, const uint8_t *bytes, size_t length);
};

/* Returns 0, or an errno after one line on stderr. If the keeper dies, the seat is taken anew. */
int av_seat_take(const struct av_seat_user *user);
void av_seat_forget(void);

/* What should come to us. Each is in effect on return. Returns 0 or an errno. */
int av_seat_want_block(uint32_t block, bool wanted);
int av_seat_want_service(const struct av_mad_service *service, bool wanted);
bool av_seat_has_block(uint32_t block);

/* Passes on a packet from our socket that is another process's. */
void av_seat_pass_on(const struct av_envelope *envelope, const uint8_t *bytes, size_t length);
