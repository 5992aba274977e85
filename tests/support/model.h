/*
 * Random chains of requests, and what they must do to memory. Two processes that draw the same
 * numbers each work out both memories. Requests overlap at the target, which also tests their
 * order.
 */
#pragma once

#include "support/endpoint.h"

#define CHAIN 8
#define MAX_GAP 16
#define MAX_INLINE 512
#define SLOT(longest) ((size_t)(longest) + (MAX_SGES + 1) * MAX_GAP)
/* The requester's first slot is the source of all data; the others take one result each. */
#define MEMORY_FOR(longest) ((CHAIN + 1) * SLOT(longest))

struct model {
	uint32_t longest;
	uint64_t target_iova; /* set it before the first chain */
	uint8_t *requester, *target;
};

/* Addresses are offsets until the moment of posting. wr_id is the position in the chain. */
struct operation {
	struct ibv_send_wr wr;
	struct ibv_recv_wr receive;
	struct ibv_sge sges[MAX_SGES], receive_sges[MAX_SGES];
	uint32_t length;
	uint64_t remote, receive_at;
	bool is_atomic, has_result, has_receive;
};

struct chain {
	size_t count;
	struct operation ops[CHAIN];
};

/* One end's MEMORY_FOR(longest) bytes. */
struct region {
	uint8_t *memory;
	uint64_t iova;
	uint32_t lkey, rkey;
};

struct model open_model(uint32_t longest, uint64_t seed);
void close_model(struct model *m);
/* Draws a chain, and applies it to the model. */
void draw_chain(struct model *m, struct chain *chain);

/* Call each at most once for a chain. The last request is signalled; there may be no receive. */
struct ibv_send_wr *requests_of(struct chain *chain, const struct region *ours,
				const struct region *theirs);
struct ibv_recv_wr *receives_of(struct chain *chain, const struct region *ours);

/* wc is the successful completion of the operation's receive. */
void check_arrival(const struct operation *op, const struct ibv_wc *wc);
/* expected is one of the model's memories. The chain is printed if they differ. */
void compare_with_model(const struct model *m, const uint8_t *expected, const uint8_t *memory,
			const struct chain *chain);
/* For a chain that broke off: accepts whatever lies where its requests from first on write. */
void forgive_results(struct model *m, const uint8_t *memory, const struct chain *chain,
		     size_t first);
void forgive_target(struct model *m, const uint8_t *memory, const struct chain *chain);
