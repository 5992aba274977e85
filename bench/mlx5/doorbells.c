/* A program that only writes WQEs, rings and spins on its CQ. Its target is another process. */
#include <stdlib.h>

#include "measure.h"
#include "mlx5/hand.h"

enum {
	SAMPLES = 100000,
	STREAMED = 4000000,
	BATCH = 16,
	IDLE_SPELLS = 200,
	IDLE_MS = 12,
	EXCHANGES = 3000,
};

static double samples[SAMPLES];

static int by_value(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static void print_percentile(const char *name, size_t count, size_t percent)
{
	qsort(samples, count, sizeof(*samples), by_value);
	print_figure(name, samples[(count - 1) * percent / 100] * 1e6);
}

static void spin_for(struct hand_cq *cq, uint8_t opcode)
{
	struct mlx5_cqe64 cqe;

	while (!hand_poll(cq, &cqe))
		;
	assert_int_equal(cqe_opcode(&cqe), opcode);
}

static void build_write(struct wqe *wqe, const struct hand *hand, const struct endpoint *e)
{
	wqe_begin(wqe, hand, MLX5_OPCODE_RDMA_WRITE, 0);
	wqe_remote(wqe, e->remote.address, e->remote.rkey);
	wqe_data(wqe, e->buffer, 8, e->mr->lkey);
}

static double time_write(struct hand *hand, const struct endpoint *e)
{
	struct wqe wqe;

	build_write(&wqe, hand, e);
	double start = seconds();

	hand_post(hand, &wqe);
	spin_for(hand->send_cq, MLX5_CQE_REQ);
	return seconds() - start;
}

static void sleeping_target(struct peer *parent)
{
	connect_to(parent, .depth = 256);
	idle_until_joined(parent);
}

static struct endpoint *start(struct hand **hand)
{
	struct endpoint *e = connect_to(spawn(sleeping_target), .depth = 256, .cq_size = 1023);

	pin_to(0);
	*hand = expose_qp(e->qp);
	time_write(*hand, e);
	return e;
}

/* Millions of WRITEs a second, with a doorbell and a CQE for each of so many. */
static double stream(struct hand *hand, const struct endpoint *e, unsigned batch)
{
	unsigned window = hand->blocks / 2 / batch, batches = STREAMED / batch;
	double begun = seconds();
	struct wqe wqe;

	for (unsigned i = 0; i < batches + window; i++) {
		if (i >= window)
			spin_for(hand->send_cq, MLX5_CQE_REQ);
		for (unsigned left = batch; left && i < batches; left--) {
			build_write(&wqe, hand, e);
			if (left == 1) {
				hand_post(hand, &wqe);
			} else {
				wqe.control.fm_ce_se = 0;
				hand_write(hand, &wqe);
			}
		}
	}
	return STREAMED / (seconds() - begun) / 1e6;
}

TEST(busy)
{
	struct hand *hand;
	struct endpoint *e = start(&hand);

	for (size_t i = 0; i < SAMPLES; i++)
		samples[i] = time_write(hand, e);
	print_percentile("latency", SAMPLES, 50);
	print_figure("rate", stream(hand, e, 1));
	print_figure("batched", stream(hand, e, BATCH));
}

TEST(idle)
{
	struct hand *hand;
	struct endpoint *e = start(&hand);

	sleep_ms(100);
	double cpu = seconds_on(CLOCK_PROCESS_CPUTIME_ID), begun = seconds();

	sleep_ms(2000);
	print_figure("cpu",
		     100 * (seconds_on(CLOCK_PROCESS_CPUTIME_ID) - cpu) / (seconds() - begun));
	for (size_t i = 0; i < IDLE_SPELLS; i++) {
		/* The odd microseconds keep us out of step with the device's naps. */
		nanosleep(&(struct timespec){0, IDLE_MS * 1000000L + (long)random_below(1000000)},
			  NULL);
		samples[i] = time_write(hand, e);
	}
	print_percentile("median", IDLE_SPELLS, 50);
	print_percentile("tail", IDLE_SPELLS, 99);
}

/* Both spin, each on a core of its own, so neither's device has one. */
TEST_PAIR(crowded)
{
	struct endpoint *e = connect_to(peer, .sges = 1);
	struct hand *hand = expose_qp(e->qp);
	struct wqe wqe;

	pin_to(is_first(peer));
	hand_receive(hand, e->buffer, 8, e->mr->lkey);
	barrier(peer);
	double begun = seconds();

	for (size_t i = 0; i < EXCHANGES; i++) {
		double sent = seconds();

		if (!is_first(peer))
			spin_for(hand->recv_cq, MLX5_CQE_RESP_SEND);
		hand_receive(hand, e->buffer, 8, e->mr->lkey);
		wqe_begin(&wqe, hand, MLX5_OPCODE_SEND, 0);
		wqe.control.fm_ce_se = 0;
		wqe_inline(&wqe, &i, sizeof(i));
		hand_post(hand, &wqe);
		if (is_first(peer))
			spin_for(hand->recv_cq, MLX5_CQE_RESP_SEND);
		samples[i] = (seconds() - sent) / 2;
	}
	if (is_first(peer)) {
		print_figure("mean", (seconds() - begun) / EXCHANGES / 2 * 1e6);
		print_percentile("median", EXCHANGES, 50);
	}
}
