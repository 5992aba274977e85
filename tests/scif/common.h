/* What the tests of SCIF share. */
#pragma once

#include <scif.h>

#include "support/harness.h"

#define READ_WRITE (SCIF_PROT_READ | SCIF_PROT_WRITE)
#define RING_CAPACITY 4095
#define PAGE page_size()
#define DELAYED "ANYVERBS_FAULT=delay=20ms-40ms"

#define assert_fails(call, expected) assert_errno((intptr_t)(call) == -1, expected)
/* And the process has said why, under this code. */
#define assert_explained(call, expected, code)     \
	do {                                       \
		assert_fails(call, expected);      \
		expect_stderr(NULL, "[" code "]"); \
	} while (0)

scif_epd_t open_endpoint(void);
scif_epd_t listen_on(uint16_t port, int backlog);
scif_epd_t accept_on(scif_epd_t listener);
/* As scif_connect, to node 0. */
int connect_to(scif_epd_t epd, uint16_t port);
/* Returns an endpoint with O_NONBLOCK whose request is under way. */
scif_epd_t begin_connecting(uint16_t port);
/* Both sides call it; the first accepts. */
scif_epd_t connect_pair(struct peer *peer);

/* What poll(2) reports now, or within a time, when asked for POLLIN and POLLOUT. */
short events_of(scif_epd_t epd);
short await_events(scif_epd_t epd, short events);

/* Zeroed pages in a window, and the offset of the peer's like window. Both sides call it. */
struct windows {
	scif_epd_t epd;
	uint8_t *memory;
	off_t mine, theirs;
};

struct windows open_windows(struct peer *peer, size_t length, int protection);
off_t register_at(scif_epd_t epd, void *memory, size_t length, off_t offset, int protection);
void fence(scif_epd_t epd, int side);

/* The first side runs body on a thread, and kills the second once that has called this too. */
void kill_second_during(struct peer *peer, void *(*body)(void *argument), void *argument);

/* From now on SIGALRM comes every few milliseconds; flags are sigaction's. */
void start_signals(int flags);
void stop_signals(void);
