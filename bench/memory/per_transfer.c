/* Both ends register 1 MiB for each transfer, as a program without a registration cache does. */
#include <string.h>

#include "../scale/measure.h"

#define LENGTH (1U << 20)
#define TRANSFERS 3000

static void send_word(struct endpoint *e, uint32_t word)
{
	memcpy(e->buffer + sizeof(word), &word, sizeof(word));
	post(e, IBV_WR_SEND, .local = e->buffer + sizeof(word), .length = sizeof(word));
	spin_for_completions(e->send_cq, 1);
}

static uint32_t receive_word(struct endpoint *e)
{
	spin_for_completions(e->recv_cq, 1);

	uint32_t word = *(uint32_t *)e->buffer;

	post_receive(e);
	return word;
}

TEST_PAIR(per_transfer)
{
	struct endpoint *e = connect_to(peer);
	uint32_t *words = memset(map_pages(LENGTH), 1, LENGTH);
	uint32_t *last = words + LENGTH / sizeof(*words) - 1;
	uint64_t theirs = exchange_number(peer, (uintptr_t)words);

	pin_to(is_first(peer));
	post_receive(e);
	barrier(peer);

	double start = seconds();

	for (uint32_t i = 0; i < TRANSFERS; i++) {
		struct ibv_mr *mr = register_memory(e->pd, words, LENGTH, FULL_ACCESS);

		if (is_first(peer)) {
			*last = i;
			post(e, IBV_WR_RDMA_WRITE, .local = words, .length = LENGTH,
			     .lkey = mr->lkey, .remote = theirs, .rkey = receive_word(e));
			spin_for_completions(e->send_cq, 1);
			send_word(e, i);
		} else {
			send_word(e, mr->rkey);
			assert_int_equal(receive_word(e), i);
			assert_int_equal(*last, i);
		}
		assert_ok(ibv_dereg_mr(mr));
	}
	if (is_first(peer))
		print_figure("time", (seconds() - start) / TRANSFERS * 1e6);
}
