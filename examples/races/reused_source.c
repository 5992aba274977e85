/* Fills a buffer anew right after posting it. The adapter may not have read it yet. */
#include "pair.h"

void requester(void)
{
	strict->data[0] = 42;
	POST(qp, IBV_WR_RDMA_WRITE_WITH_IMM, strict->data, strict->data);
	if (cured)
		await(1);
	strict->data[0] = 43;
	if (!cured)
		await(1);
}

void target(void)
{
	await(1);
	expect(strict->data[0] == 42, "the message has the next one's bytes");
}
