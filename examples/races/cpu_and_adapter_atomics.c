/* A peer adds to a word through the adapter, and its owner with the CPU. One add may be lost. */
#include "pair.h"

void requester(void)
{
	POST(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, &strict->result, strict->data, .add = 1);
	meet();
	meet();
	await(1);
	meet();
}

void target(void)
{
	meet();
	if (cured) {
		POST(own_qp, IBV_WR_ATOMIC_FETCH_AND_ADD, &strict->result, strict->data, .add = 1);
		await(1);
	} else {
		__atomic_fetch_add(strict->data, 1, __ATOMIC_SEQ_CST);
	}
	meet();
	meet();
	expect(strict->data[0] == 2, "an add was lost");
}
