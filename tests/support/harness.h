/*
 * Tests across real processes. Linking this supplies main(), which takes globs of case names,
 * after --pairs if only TEST_PAIR cases are wanted.
 *
 * Each case runs in a new process, with a fabric and a scratch directory of its own.
 * cmocka's assertions work in every process and thread, and a failure anywhere
 * fails the case. docs/testing.md has examples.
 */
#pragma once

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include <cmocka.h>

/* The macros with named arguments give defaults first, which the caller's values override. */
#pragma GCC diagnostic ignored "-Woverride-init"

/* Another process of the case, and a stream to it. */
struct peer {
	pid_t pid;
	int socket;
	bool is_child; /* we spawned it */
	bool ended;
};

typedef void peer_body(struct peer *peer);

/* A case runs once for each combination. */
enum variants {
	EACH_MEMORY = 1, /* ANYVERBS_MEMORY: mapped, attach, copy */
	EACH_LINK = 2,   /* ANYVERBS_LINK: the default, roce */
};

struct test_case {
	const char *name;
	peer_body *body;
	bool pair;
	unsigned each;    /* enum variants */
	const char *env;  /* "NAME=value NAME=value" */
	unsigned seconds; /* until it counts as hung; 120 if 0 */
};

/* TEST(name, .each = ..., .env = ...) { ... } runs in one process, which may spawn others. */
#define TEST(name, ...) DEFINE_CASE(name, .pair = false, __VA_ARGS__)

/*
 * TEST_PAIR(name, ...) { ... } runs in two processes, each with `peer` for the other. The first
 * spawned the second, and may stop or kill it. Neither exits until both have returned.
 */
#define TEST_PAIR(name, ...) DEFINE_CASE(name, .pair = true, __VA_ARGS__)

#define DEFINE_CASE(function, ...)                                                             \
	static peer_body function;                                                             \
	__attribute__((constructor)) static void register_##function(void)                     \
	{                                                                                      \
		register_case(                                                                 \
			(struct test_case){.name = #function, .body = function, __VA_ARGS__}); \
	}                                                                                      \
	static void function(__attribute__((unused)) struct peer *peer)

void register_case(struct test_case test);

/* If the program defines this, both processes of each pair call it before the case. */
void prepare_pair(struct peer *peer) __attribute__((weak));

static inline bool is_first(const struct peer *peer)
{
	return peer->is_child;
}

/* Ends the process and fails the case, with a message and a stack trace. */
_Noreturn void fail_with(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Use this, not cmocka's skip(). */
_Noreturn void skip_because(const char *reason);

#define assert_ok(call) assert_int_equal(call, 0)
#define assert_errno(failed, expected)             \
	do {                                       \
		errno = 0;                         \
		assert_true(failed);               \
		assert_int_equal(errno, expected); \
	} while (0)

/*
 * Runs body in a new image of this program, so it is safe with threads and under TSan, and the
 * child shares no variable and no address with us: tell() it what it needs. It inherits the
 * environment, plus env. Call these from the main thread. Children are joined when the case ends.
 */
struct peer *spawn(peer_body *body);
struct peer *spawn_with(peer_body *body, const char *env);
/* Waits for a child to exit, and fails unless it succeeded. */
void join(struct peer *child);
/* Each returns once the signal has taken effect. */
void kill_peer(struct peer *child);
void stop_peer(struct peer *child);
void continue_peer(struct peer *child);
/* Sleeps until the parent joins or kills us. */
void idle_until_joined(struct peer *parent);

void tell(struct peer *peer, const void *data, size_t size);
void hear(struct peer *peer, void *data, size_t size);
void tell_number(struct peer *peer, uint64_t number);
uint64_t hear_number(struct peer *peer);
/* Whether hear() would find something. */
bool has_spoken(struct peer *peer);
/* Both sides call these. */
void exchange(struct peer *peer, const void *ours, void *theirs, size_t size);
uint64_t exchange_number(struct peer *peer, uint64_t ours);
void barrier(struct peer *peer);

/* Spins, then naps, until the condition holds. Fails after TIMEOUT_MS, or when a child fails. */
#define wait_until(condition)                        \
	for (struct wait wait_ = {0}; !(condition);) \
	keep_waiting(&wait_, #condition)

#define TIMEOUT_MS 30000

struct wait {
	uint64_t rounds, deadline_ms;
};

void keep_waiting(struct wait *wait, const char *what);
uint64_t now_ms(void);
void sleep_ms(unsigned milliseconds);
bool is_readable(int descriptor, int milliseconds);

/* The case's own directory, which is removed afterwards. The fabric is "fabric" within it. */
const char *scratch_directory(void);
/* All that a process has written to stderr so far; NULL means this one. Valid until the next call.
 */
const char *stderr_of(const struct peer *peer);
/* Waits for the text to appear there. */
void expect_stderr(const struct peer *peer, const char *text);

/* Seeded by TEST_SEED, default 1, alike in every process and thread. */
uint64_t random_number(void);
uint64_t random_below(uint64_t limit);
void seed_random(uint64_t seed);
/* Bytes that depend on the seed and their offset. */
void fill_pattern(void *bytes, size_t length, uint64_t seed);
void expect_pattern(const void *bytes, size_t length, uint64_t seed);
void expect_filled(const void *bytes, size_t length, uint8_t value);

/* Zeroed, page-aligned, private pages. */
void *map_pages(size_t length);
size_t page_size(void);
/* The entries of a directory, such as /proc/self/fd, apart from . and .. */
unsigned count_entries(const char *directory);
/* The whole of a file, for the caller to free; empty if there is none. */
char *read_text(const char *path);
/* Of this process. */
size_t resident_bytes(void);
unsigned count_mappings(void);
