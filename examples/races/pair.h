/*
 * What the examples share: two processes with two connections, and a buffer in each.
 * An example defines requester() and target(), and calls expect() on what must be true.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

#define WORDS 512

/* Each example makes one mistake, unless it is run with the argument `cured`. */
extern bool cured;

/* Two QPs lead to the peer, and `own` leads back to this process. */
extern struct ibv_qp *qp, *second_qp, *own_qp;

/* Registered, and all zero at first. The peer has the same at the same addresses. */
struct memory {
	_Alignas(4096) volatile uint64_t data[WORDS];
	volatile uint64_t copy[WORDS];
	volatile uint64_t flag, result;
};

extern struct memory *strict, *relaxed; /* the second has IBV_ACCESS_RELAXED_ORDERING */

void requester(void);
void target(void);

struct request {
	enum ibv_wr_opcode opcode;
	const volatile void *local, *remote;
	uint32_t words; /* 1 if it is left out */
	unsigned flags;
	uint64_t add;
};

/* POST(qp, IBV_WR_RDMA_WRITE, .local = ..., .remote = ...). Every request is signalled. */
#define POST(on, ...)                                                                         \
	expect(!ibv_post_send(on, work_request(on, &(struct request){.opcode = __VA_ARGS__}), \
			      &(struct ibv_send_wr *){NULL}),                                 \
	       "the post failed")

struct ibv_send_wr *work_request(const struct ibv_qp *on, const struct request *request);
/* Waits for so many completions, of requests or of the receives that are always posted. */
void await(unsigned count);
/* Returns once the peer has called it too. */
void meet(void);
/* Waits until the word is not 0. */
void watch(const volatile uint64_t *word);
/* The program will end with status 1 unless the condition holds. */
void expect(bool condition, const char *complaint);
