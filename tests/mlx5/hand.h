/* Driving rings by hand, for the tests, the fuzzers and the benchmarks. A failure aborts. */
#pragma once

#include <infiniband/mlx5dv.h>

#define REQUIRE(condition) \
	((condition) ? (void)0 : requirement_failed(#condition, __FILE__, __LINE__))
_Noreturn void requirement_failed(const char *condition, const char *file, int line);

struct hand_cq {
	uint8_t *ring, *uar;
	__be32 *record;
	uint32_t count, stride, number;
	uint32_t consumed, armings;
};

struct hand {
	uint8_t *sends, *receives;
	__be32 *record;
	uint64_t *bell;
	uint32_t blocks, receive_count, receive_stride, number;
	uint32_t sent, received; /* blocks and WQEs */
	struct hand_cq *send_cq, *recv_cq;
};

struct wqe {
	union {
		struct mlx5_wqe_ctrl_seg control;
		uint64_t doorbell;
		uint8_t bytes[1024];
	};
	uint32_t size;
};

/* The next WQE of this QP, signalled. Each segment that is added raises its ds. */
void wqe_begin(struct wqe *wqe, const struct hand *hand, uint8_t opcode, uint8_t opmod);
void wqe_add(struct wqe *wqe, const void *segment, size_t size);
void wqe_remote(struct wqe *wqe, uint64_t address, uint32_t rkey);
void wqe_data(struct wqe *wqe, const void *address, uint32_t length, uint32_t lkey);
void wqe_inline(struct wqe *wqe, const void *bytes, uint32_t length);
void wqe_set_ds(struct wqe *wqe, uint32_t ds);

/* The three steps of posting, and all of them. */
void hand_write(struct hand *hand, const struct wqe *wqe);
void hand_record(struct hand *hand, uint32_t value);
void hand_ring(struct hand *hand, const struct wqe *wqe);
void hand_post(struct hand *hand, const struct wqe *wqe);
void hand_receive(struct hand *hand, void *address, uint32_t length, uint32_t lkey);

bool hand_poll(struct hand_cq *cq, struct mlx5_cqe64 *cqe);
/* Waits, for half a minute at most. */
struct mlx5_cqe64 hand_wait(struct hand_cq *cq);
void hand_arm(struct hand_cq *cq, bool solicited_only);

uint8_t cqe_opcode(const struct mlx5_cqe64 *cqe);
uint8_t cqe_syndrome(const struct mlx5_cqe64 *cqe);

struct hand_cq *expose_cq(struct ibv_cq *cq);
struct hand *expose_qp(struct ibv_qp *qp);
