/* Shapes that many cases share. In a pair, the first process is the requester. */
#pragma once

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/endpoint.h"

#define BAD_KEY 0x7eadbe00
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Two seconds: long enough for a busy machine to answer, short enough to wait out. */
#define MEDIUM_TIMEOUT .timeout = 16

/* vendor_err, as a ConnectX gives it. */
enum vendor_error {
	VENDOR_ANY = 0,
	VENDOR_LOCAL_ACCESS = 0x33,
	VENDOR_LOCAL_KEY = 0x52,
	VENDOR_LOCAL_RANGE = 0x53,
	VENDOR_RETRY = 0x81,
	VENDOR_RNR = 0x87,
	VENDOR_REMOTE_ACCESS = 0x88,
	VENDOR_INVALID_REQUEST = 0x8a,
	VENDOR_FLUSH = 0xf5,
};

/* Every RC operation that needs no receive. */
#define each_one_sided(opcode)                                                                     \
	for (enum ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE; opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD; \
	     opcode = opcode == IBV_WR_RDMA_WRITE ? IBV_WR_RDMA_READ : opcode + 1)

uint8_t last_port(void);
/* Whether the device is run --as mlx5. */
bool is_connectx(void);

/* The remote access flag that an operation needs. */
unsigned access_for(enum ibv_wr_opcode opcode);

/* Posts the request here, and expects it to fail and take its QP to ERR. */
void expect_failure(const struct endpoint *e, struct request request, enum ibv_wc_status status,
		    enum vendor_error vendor);

/* Both processes call these; the first one's request counts. */
void expect_success(struct peer *peer, const struct endpoint *e, struct request request);
/* Only the requester's QP fails. */
void expect_local_failure(struct peer *peer, const struct endpoint *e, struct request request,
			  enum ibv_wc_status status, enum vendor_error vendor);
/* Both QPs fail, and the responder gets the event that goes with the status. */
void expect_refusal(struct peer *peer, const struct endpoint *e, struct request request,
		    enum ibv_wc_status status);

static inline uint64_t *words_of(const struct endpoint *e)
{
	return (uint64_t *)e->buffer;
}

/* Reads a word that the device may be writing. */
uint64_t load_word(const void *word);

/* Links count requests, and posts them in one call. */
void post_chain(const struct endpoint *e, const struct request *requests, size_t count);
