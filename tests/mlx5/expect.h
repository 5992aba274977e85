/* What the cases expect of a ring. */
#pragma once

#include <string.h>

#include "mlx5/mailbox.h"
#include "support/endpoint.h"

static inline struct mlx5_cqe64 expect_cqe(struct hand_cq *cq, uint8_t opcode, uint16_t counter)
{
	struct mlx5_cqe64 cqe = hand_wait(cq);

	assert_int_equal(cqe_opcode(&cqe), opcode);
	assert_int_equal(be16toh(cqe.wqe_counter), counter);
	return cqe;
}

static inline void expect_failure(struct hand_cq *cq, uint16_t counter, uint8_t syndrome)
{
	struct mlx5_cqe64 cqe = expect_cqe(cq, MLX5_CQE_REQ_ERR, counter);

	assert_int_equal(cqe_syndrome(&cqe), syndrome);
}

/* Posts a WQE, which must succeed. */
static inline struct mlx5_cqe64 run(struct hand *hand, const struct wqe *wqe)
{
	uint16_t index = (uint16_t)hand->sent;

	hand_post(hand, wqe);
	return expect_cqe(hand->send_cq, MLX5_CQE_REQ, index);
}

static inline void run_nop(struct hand *hand)
{
	struct wqe wqe;

	wqe_begin(&wqe, hand, MLX5_OPCODE_NOP, 0);
	run(hand, &wqe);
}

static inline void expect_no_cqe(struct hand_cq *cq)
{
	struct mlx5_cqe64 cqe;

	sleep_ms(QUIET_MS);
	assert_false(hand_poll(cq, &cqe));
}
