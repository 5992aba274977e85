/* Fetches a counter and resets it. Without a fence, the READ may see the reset. */
#include "pair.h"

void requester(void)
{
	meet();
	POST(qp, IBV_WR_RDMA_READ, strict->copy, strict->data);
	POST(qp, IBV_WR_RDMA_WRITE, strict->data, strict->data,
	     .flags = cured ? IBV_SEND_FENCE : 0);
	await(2);
	expect(strict->copy[0] == 42, "the count was lost");
}

void target(void)
{
	strict->data[0] = 42;
	meet();
}
