/* Steps that the tests of `anyverbs link` and `anyverbs host` share. */
#pragma once

#include "support/endpoint.h"

/* Runs `anyverbs WORDS`, which must succeed. */
void anyverbs(const char *words);

/* A thread that keeps WRITEs in flight until one fails, or until it is stopped. */
struct stream *start_stream(struct endpoint *e);
/* Waits until that many more have completed. */
void expect_progress(struct stream *stream, unsigned count);
/* Waits for the failure. Checks that all later requests are flushed, and returns its status. */
enum ibv_wc_status await_failure(struct stream *stream);
/* Checks that none has failed. */
void stop_stream(struct stream *stream);

enum ibv_port_state port_state(const struct endpoint *e);
void expect_file(const char *path, const char *text);
