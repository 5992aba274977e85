/* The case's own process is the target. A requester in another process does as it is told. */
#pragma once

#include <sys/mman.h>

#include "support/endpoint.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define LONGEST_ORDER (4 * MIB)

struct rig {
	struct peer *requester;
	struct endpoint *end;
};

/* env is added to the requester's environment, and may be NULL. */
struct rig start_rig(const char *env);
/* Another requester, for the same PD. */
struct rig add_rig(struct rig beside, const char *env);
/* Full access. */
struct ibv_mr *share(struct rig rig, void *start, size_t length);

struct order {
	enum ibv_wr_opcode opcode;
	void *at;
	size_t length;
	uint32_t rkey;
	uint64_t seed;     /* of the pattern to write; a fetch-and-add adds 1 */
	bool until_told;   /* repeats, a WRITE with the next seed each time, and reads each back */
	uint64_t at_least; /* times, even if told sooner */
	bool stop_inside;  /* the requester stops itself between its checks and its copy */
};

struct outcome {
	enum ibv_wc_status status;
	uint64_t count;        /* of the requests that succeeded */
	uint64_t sum;          /* of the values that were fetched */
	uint64_t attach_calls; /* that the kernel carried out */
};

/* By default, a WRITE of the whole region. */
#define ORDER(mr, ...)                               \
	((struct order){.opcode = IBV_WR_RDMA_WRITE, \
			.at = (mr)->addr,            \
			.length = (mr)->length,      \
			.rkey = (mr)->rkey,          \
			__VA_ARGS__})

/* With stop_inside this returns once the requester has stopped; with until_told, once it runs. */
void give_order(struct rig rig, struct order order);
struct outcome await_outcome(struct rig rig);
/* Ends an order that was given with until_told, all of whose requests must have succeeded. */
struct outcome call_off(struct rig rig);

/* Each must succeed. */
#define remote_write(rig, ...) carry_out(rig, ORDER(__VA_ARGS__))
struct outcome carry_out(struct rig rig, struct order order);
/* The bytes are valid until the next call. */
const uint8_t *remote_read(struct rig rig, const struct ibv_mr *mr, void *at, size_t length);
/* A WRITE of the whole region lands, and a READ sees what we then store. */
void expect_reachable(struct rig rig, const struct ibv_mr *mr);
