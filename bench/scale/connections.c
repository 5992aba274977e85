/* What connections cost: when idle, by the thousand, and between hundreds of processes. */
#include <stdlib.h>
#include <sys/resource.h>

#include "measure.h"

#define IDLE_MS 2000
#define BURSTS 20
#define DESCRIPTORS 1024

TEST_PAIR(idle)
{
	struct endpoint *e = connect_to(peer, .with_channel = true);

	post_receive(e);
	barrier(peer);
	perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
	expect_completion(e->recv_cq, IBV_WC_SUCCESS);
	assert_ok(ibv_req_notify_cq(e->recv_cq, 0));

	double before = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
	sleep_ms(IDLE_MS);
	double used = seconds_on(CLOCK_PROCESS_CPUTIME_ID) - before;
	if (is_first(peer))
		print_figure("cpu", used / (IDLE_MS * 1e-3) * 100);
}

/* Nanoseconds one way, in the best of several bursts. */
static double send_latency(struct peer *peer, struct endpoint *e)
{
	const int rounds = 5000;
	double best = 1e9;

	for (int burst = 0; burst < BURSTS; burst++) {
		double start = seconds();

		for (int i = 0; i < rounds; i++) {
			post_receive(e);
			if (!is_first(peer))
				spin_for_completions(e->recv_cq, 1);
			post(e, IBV_WR_SEND, .flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE);
			spin_for_completions(e->send_cq, 1);
			if (is_first(peer))
				spin_for_completions(e->recv_cq, 1);
		}
		double latency = (seconds() - start) / rounds / 2 * 1e9;
		best = latency < best ? latency : best;
	}
	return best;
}

static double best_write_rate(const struct endpoint *e)
{
	double best = 0;

	for (int burst = 0; burst < BURSTS; burst++) {
		double rate = write_rate(e, 100000);

		best = rate > best ? rate : best;
	}
	return best;
}

static void measure_busy_qp(struct peer *peer, struct endpoint *e, const char *latency_name,
			    const char *rate_name)
{
	double latency = send_latency(peer, e);

	if (is_first(peer)) {
		print_figure(latency_name, latency);
		print_figure(rate_name, best_write_rate(e));
	}
	barrier(peer);
}

/* QPs on the CQs of one endpoint, kept compactly so that their memory is the device's. */
struct crowd {
	struct endpoint model;
	size_t count;
	struct ibv_qp **qps;
	struct card *cards;
};

static struct crowd prepare_crowd(const struct endpoint *e, size_t count)
{
	struct crowd crowd = {*e, count, map_pages(count * sizeof(struct ibv_qp *)),
			      map_pages(count * sizeof(struct card))};

	for (size_t i = 0; i < count; i++) {
		crowd.qps[i] = NULL;
		crowd.cards[i] = e->local;
	}
	return crowd;
}

/* The queues hold one request each. Leaves our own cards in the crowd, to be swapped for the
 * peers'. */
static void create_crowd(struct crowd *crowd)
{
	for (size_t i = 0; i < crowd->count; i++) {
		struct ibv_qp_init_attr attributes = {.send_cq = crowd->model.send_cq,
						      .recv_cq = crowd->model.recv_cq,
						      .cap = {1, 1, 1, 1, 0},
						      .qp_type = IBV_QPT_RC};

		crowd->qps[i] = ibv_create_qp(crowd->model.pd, &attributes);
		if (!crowd->qps[i])
			fail_with("cannot create QP %zu: %m", i);
		crowd->cards[i].qpn = crowd->qps[i]->qp_num;
	}
}

static struct endpoint *member(struct crowd *crowd, size_t i)
{
	crowd->model.qp = crowd->qps[i];
	crowd->model.remote = crowd->cards[i];
	return &crowd->model;
}

static void connect_crowd(struct crowd *crowd)
{
	for (size_t i = 0; i < crowd->count; i++) {
		advance_to(member(crowd, i), IBV_QPS_RTS);
		post_receive(&crowd->model);
	}
}

static void send_on_each(struct crowd *crowd)
{
	for (size_t i = 0; i < crowd->count; i++) {
		struct endpoint *e = member(crowd, i);

		perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
	}
}

static void receive_on_each(const struct crowd *crowd)
{
	for (size_t i = 0; i < crowd->count; i++)
		expect_completion(crowd->model.recv_cq, IBV_WC_SUCCESS);
}

static void swap_cards(struct peer *peer, struct crowd *crowd)
{
	const size_t step = 256;
	struct card theirs[step];

	for (size_t at = 0; at < crowd->count; at += step) {
		size_t count = crowd->count - at < step ? crowd->count - at : step;

		exchange(peer, crowd->cards + at, theirs, count * sizeof(*theirs));
		for (size_t i = 0; i < count; i++)
			crowd->cards[at + i] = theirs[i];
	}
}

static void limit_descriptors(void)
{
	assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS, DESCRIPTORS}));
}

/* SCALE QPs in each of two processes, all on the CQs of a busy one. */
TEST_PAIR(queue_pairs)
{
	limit_descriptors();
	struct endpoint *e = connect_to(peer, .cq_size = scale());
	struct crowd crowd = prepare_crowd(e, scale());

	pin_to(is_first(peer));
	measure_busy_qp(peer, e, "latency_alone", "rate_alone");

	uint64_t memory = memory_bytes();
	double start = seconds();
	create_crowd(&crowd);
	swap_cards(peer, &crowd);
	connect_crowd(&crowd);
	barrier(peer);
	send_on_each(&crowd);
	receive_on_each(&crowd);
	barrier(peer);
	double elapsed = seconds() - start;
	memory = memory_bytes() - memory;
	memory += exchange_number(peer, memory);
	if (is_first(peer)) {
		print_figure("time", elapsed / (double)crowd.count * 1e6);
		print_figure("memory", (double)memory / 2 / (double)crowd.count / 1024);
	}
	measure_busy_qp(peer, e, "latency_crowded", "rate_crowded");
}

/* Waits until every process has come as far. The parent adds up the numbers. */
static void report_to(struct peer *parent, uint64_t number)
{
	tell_number(parent, number);
	hear_number(parent);
}

static uint64_t gather(struct peer *const *children, size_t count)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < count; i++)
		sum += hear_number(children[i]);
	for (size_t i = 0; i < count; i++)
		tell_number(children[i], 0);
	return sum;
}

static void one_of_many(struct peer *parent)
{
	size_t others = scale() - 1;
	struct crowd crowd = prepare_crowd(open_endpoint(.cq_size = others), others);

	report_to(parent, 0);
	report_to(parent, memory_bytes());
	create_crowd(&crowd);
	tell(parent, crowd.cards, others * sizeof(struct card));
	hear(parent, crowd.cards, others * sizeof(struct card));
	connect_crowd(&crowd);
	report_to(parent, 0);
	send_on_each(&crowd);
	report_to(parent, 0);
	receive_on_each(&crowd);
	report_to(parent, 0);
	report_to(parent, memory_bytes());
}

/* Process i has its QP for process j at place j, or j - 1 beyond itself. */
static void introduce(struct peer *const *children, size_t count)
{
	size_t others = count - 1;
	struct card *cards = map_pages(count * others * sizeof(*cards));
	struct card *theirs = map_pages(others * sizeof(*theirs));

	for (size_t i = 0; i < count; i++)
		hear(children[i], cards + i * others, others * sizeof(*cards));
	for (size_t i = 0; i < count; i++) {
		for (size_t j = 0; j < count; j++)
			if (j != i)
				theirs[j - (j > i)] = cards[j * others + i - (i > j)];
		tell(children[i], theirs, others * sizeof(*theirs));
	}
}

/* SCALE processes, each with a QP to every other. The figures are for one QP. */
TEST(all_to_all, .seconds = 600)
{
	size_t count = scale(), qps = count * (count - 1);
	struct peer **children = map_pages(count * sizeof(struct peer *));

	limit_descriptors();
	for (size_t i = 0; i < count; i++)
		children[i] = spawn(one_of_many);
	gather(children, count);
	uint64_t memory = gather(children, count);
	double start = seconds();
	introduce(children, count);
	for (int step = 0; step < 3; step++)
		gather(children, count);
	print_figure("time", (seconds() - start) / (double)qps * 1e6);
	print_figure("memory", (double)(gather(children, count) - memory) / (double)qps / 1024);
}
