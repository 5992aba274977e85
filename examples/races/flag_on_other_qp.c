/* Sends data by one QP and its flag by another. Only requests of one QP stay in order. */
#include "pair.h"

void requester(void)
{
	strict->data[0] = 42;
	strict->flag = 1;
	POST(qp, IBV_WR_RDMA_WRITE, strict->data, strict->data, WORDS);
	POST(cured ? qp : second_qp, IBV_WR_RDMA_WRITE, &strict->flag, &strict->flag);
	await(2);
}

void target(void)
{
	watch(&strict->flag);
	expect(strict->data[0] == 42, "the flag came before the data");
}
