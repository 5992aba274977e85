/* Fetches a buffer and tells its owner to reuse it. Without a fence, the READ may come too late. */
#include "pair.h"

void requester(void)
{
	meet();
	POST(qp, IBV_WR_RDMA_READ, strict->copy, strict->data);
	POST(qp, IBV_WR_SEND, .flags = cured ? IBV_SEND_FENCE : 0);
	meet();
	await(2);
	expect(strict->copy[0] == 42, "the buffer was reused before it was read");
}

void target(void)
{
	strict->data[0] = 42;
	meet();
	await(1);
	strict->data[0] = 0;
	meet();
}
