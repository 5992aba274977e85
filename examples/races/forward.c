/* Fetches a block and writes it elsewhere. Without a fence, the WRITE may send the old bytes. */
#include "pair.h"

void requester(void)
{
	unsigned fence = cured ? IBV_SEND_FENCE : 0;

	meet();
	POST(qp, IBV_WR_RDMA_READ, strict->data, strict->data, WORDS);
	POST(qp, IBV_WR_RDMA_WRITE_WITH_IMM, strict->data, strict->copy, WORDS, fence);
	await(2);
}

void target(void)
{
	strict->data[0] = 42;
	meet();
	await(1);
	expect(strict->copy[0] == 42, "the copy is stale");
}
