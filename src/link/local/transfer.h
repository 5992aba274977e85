/* What transfer.c and bounce.c share: one request's bytes on their way to or from the target. */
#pragma once

#include "link/local/connection.h"
#include "memory/access/reach.h"

struct av_transfer {
	struct av_qp *qp;
	const struct ibv_send_wr *wr;
	struct av_local_qp *connection;
	struct av_remote *remote;
	const struct av_key_use *use;
	struct av_grant grant;
	struct av_buffers own;
	bool reading;
	bool word_by_engine; /* the final word must not go by CMA */
	struct av_span span;
	uint64_t address; /* of the next byte, in the target */
	uint32_t left;    /* of the use's range */
};

/* A WRITE up to this long goes whole through a bounce buffer, along with those behind it. */
#define AV_LONGEST_BATCHED (64U << 10)

static inline void av_note_progress(struct av_local_qp *connection, uint32_t length)
{
	connection->moved += length;
	connection->wait.since = 0;
}

/* These are steps. The first two hand work to the target's engine, and the others await it. */
bool av_start_remote_copy(struct av_transfer *transfer, uint32_t length, struct av_cause *cause);
bool av_start_remote_atomic(struct av_transfer *transfer, const struct av_atomic *atomic,
			    struct av_cause *cause);
bool av_finish_remote_copy(struct av_transfer *transfer, struct av_cause *cause);
bool av_finish_remote_atomic(struct av_transfer *transfer, uint64_t *old_value,
			     struct av_cause *cause);
