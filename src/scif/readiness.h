/*
 * What poll sees. An endpoint's number names a different kind of file in each stage of its life:
 *
 *   idle        a full pipe with no reader      POLLERR
 *   listening   a timer                         POLLIN while it has expired
 *   connected   a socket that carries tokens    see readiness.c
 */
#pragma once

#include "scif/link.h"

/* Each returns a new descriptor, or -1 with errno. */
int open_idle_descriptor(void);
int open_listening_descriptor(void);
/* The caller's end is not writable until the callee's end has been given to tokens_open. */
int open_token_sockets(int *callee_end);

/* Moves the file behind `with` to the endpoint's number. Returns 0 or an errno. */
int replace_descriptor(int epd, int with);

void show_requests(int epd, bool waiting);
bool shows_hang_up(int epd);

/* On accepting; on learning of that; and on learning that it will never happen. */
void tokens_open(struct link *link);
void tokens_await_open(int epd);
void tokens_give_up(struct link *link);

/* After the count of bytes in a ring has gone from one value to another. */
void tokens_after_send(struct link *link, uint32_t from, uint32_t to);
void tokens_after_receive(struct link *link, uint32_t from, uint32_t to);
