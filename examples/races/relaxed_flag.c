/* Sends data and then its flag. In a region with relaxed ordering, the flag may show first. */
#include "pair.h"

static volatile uint64_t *flag(void)
{
	return cured ? &strict->flag : &relaxed->flag;
}

void requester(void)
{
	strict->data[0] = 42;
	strict->flag = 1;
	POST(qp, IBV_WR_RDMA_WRITE, strict->data, relaxed->data, WORDS);
	POST(qp, IBV_WR_RDMA_WRITE, &strict->flag, flag());
	await(2);
}

void target(void)
{
	watch(flag());
	expect(relaxed->data[0] == 42, "the flag came before the data");
}
