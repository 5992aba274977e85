/* Assertions on explanations, and wrong programs that come with a corrected twin. */
#pragma once

#include "support/endpoint.h"

/*
 * MISTAKE(name, ...) { ... } is two cases of two processes. In the second, `wrong` is false, and
 * neither process may print anything.
 */
#define MISTAKE(name, ...)                                      \
	static void name##_body(struct peer *peer, bool wrong); \
	TEST_PAIR(name, __VA_ARGS__)                            \
	{                                                       \
		name##_body(peer, true);                        \
	}                                                       \
	TEST_PAIR(name##_corrected, __VA_ARGS__)                \
	{                                                       \
		name##_body(peer, false);                       \
		barrier(peer);                                  \
		expect_silence();                               \
	}                                                       \
	static void name##_body(struct peer *peer, bool wrong)

#define IF_WRONG(status) (wrong ? (status) : IBV_WC_SUCCESS)

/* Waits until this process has printed a message that begins "anyverbs: headline" and holds the
 * text. */
void expect_message(const char *headline, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
#define expect_if_wrong(...) (wrong ? expect_message(__VA_ARGS__) : (void)0)

/* How many messages so far begin with "anyverbs: headline". */
unsigned count_messages(const char *headline);
void expect_silence(void);

/* Two connected endpoints in this process. */
struct loop {
	struct endpoint *a, *b;
};

#define open_loop(...) open_loop_as(SETUP(__VA_ARGS__), SETUP(__VA_ARGS__))
struct loop open_loop_as(struct setup a, struct setup b);
