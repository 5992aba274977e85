/* What the supervisor and its workers share: one file, mapped by all. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define WORKERS 16
/* The first workers are stopped but never killed, so that a leak can build up in them. */
#define SURVIVORS 4
#define DEVICES 2 /* of each host */
#define BOARD_FILE "board"
#define BEAT_MS 50

/* Worker n is on host n % 2. Between them the survivors have every setting. */
static inline unsigned host_of(unsigned worker)
{
	return worker % 2;
}

static inline const char *memory_of(unsigned worker)
{
	return (const char *[]){"mapped", "attach", "copy"}[worker % 3];
}

static inline bool is_mlx5(unsigned worker)
{
	return worker % 5 >= 3;
}

/* A run that leaves one of these at 0 has not tested what it says, and fails. */
#define EACH_COUNTER(X)                                                \
	X(VERBS, "requests by ibv_post_send")                          \
	X(BUILDERS, "requests by ibv_wr_*")                            \
	X(XRC, "requests on XRC")                                      \
	X(CM, "requests on rdma_cm connections")                       \
	X(RINGS, "requests written into mlx5 rings")                   \
	X(DEVX, "requests on DEVX QPs")                                \
	X(KERNEL, "requests by kernel-style verbs")                    \
	X(SCIF, "SCIF transfers")                                      \
	X(MESSAGES, "messages to a shared receive queue")              \
	X(DATAGRAMS, "datagrams that arrived")                         \
	X(LOCAL, "sessions on the local link")                         \
	X(WIRE, "sessions over RoCEv2")                                \
	X(BROKEN, "sessions that a peer left or was killed in")        \
	X(FAILED, "requests and receives that failed or were flushed") \
	X(READS, "direct, AIO and io_uring reads beside regions")      \
	X(WAKE_UPS, "futex wake-ups beside regions")                   \
	X(FLAPS, "links that went down and up")                        \
	X(FORKS, "forks")

enum add_count {
#define X(name, text) COUNTER_##name,
	EACH_COUNTER(X)
#undef X
	COUNTER_COUNT
};

enum gauge {
	DESCRIPTORS,
	MAPPINGS,
	THREADS,
	HEAP_KIB,
	PRIVATE_KIB,
	ARENA_KIB,
	PAGES_KIB,
	GAUGE_COUNT
};

struct station {
	_Atomic uint32_t life;     /* rises just before each kill */
	_Atomic uint64_t beat_ms;  /* when the worker last showed that it runs */
	_Atomic uint64_t lapse_ms; /* when it last came back from starving */
	_Atomic uint32_t audited;  /* the audit that its gauges belong to */
	_Atomic uint64_t gauges[GAUGE_COUNT];
};

struct board {
	_Atomic uint32_t audit; /* odd while one is going on: survivors then start no session */
	_Atomic uint32_t idle_survivors;
	_Atomic uint32_t flap_edges; /* odd while a link may be down */
	_Atomic uint64_t counters[COUNTER_COUNT];
	_Atomic uint64_t hasty_timeouts, starved_timeouts;
	struct station stations[WORKERS];
};

extern struct board *board;

static inline void add_count(enum add_count what, uint64_t amount)
{
	board->counters[what] += amount;
}

int supervise(unsigned seconds, unsigned kills, uint64_t seed);
_Noreturn void work(unsigned worker, uint32_t life);
