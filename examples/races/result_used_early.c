/* Uses what a READ fetches right after posting it. The adapter may not have fetched it yet. */
#include "pair.h"

void requester(void)
{
	meet();
	POST(qp, IBV_WR_RDMA_READ, strict->copy, strict->data);
	if (cured)
		await(1);

	uint64_t count = strict->copy[0];

	if (!cured)
		await(1);
	expect(count == 42, "the count is stale");
}

void target(void)
{
	strict->data[0] = 42;
	meet();
}
