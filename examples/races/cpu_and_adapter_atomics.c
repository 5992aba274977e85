/* A peer adds to a word through the adapter, and its owner with the CPU. Adds may be lost. */
#include <unistd.h>

#include "pair.h"

void requester(void)
{
	POST(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, &strict->result, strict->data, .add = 1);
	await(1);
	strict->flag = 1;
	POST(qp, IBV_WR_RDMA_WRITE, &strict->flag, &strict->flag);
	await(1);
}

void target(void)
{
	uint64_t adds = 0;

	for (; !strict->flag; adds++) {
		if (cured) {
			POST(own_qp, IBV_WR_ATOMIC_FETCH_AND_ADD, &strict->result, strict->data,
			     .add = 1);
			await(1);
		} else {
			__atomic_fetch_add(strict->data, 1, __ATOMIC_SEQ_CST);
		}
		usleep(100);
	}
	expect(strict->data[0] == adds + 1, "an add was lost");
}
