/*
 * Every allowed outcome of a litmus test must appear under --chaos, and no other. TEST_CHAOS_SEEDS
 * says for how many seeds the second is checked.
 */
#include "chaos/litmus.h"

#include <infiniband/mlx5dv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "chaos/seeds.h"

#define SEEDS_TO_APPEAR 20
#define SEEDS_IN_ONE_GO 4
#define ROUNDS_TO_APPEAR 6
#define BUFFER_BYTES 8192
#define OOO_DP (1 << 7)

/* A question has a bit for each test to run, and above them one for each test's twin. */
#define TWINS 32
#define REPEAT (UINT64_C(1) << 31)
#define BIT(test) (UINT64_C(1) << (test))

static bool is_mlx5(void)
{
	const char *identity = getenv("ANYVERBS_AS");

	return identity && !strcmp(identity, "mlx5");
}

static void allow_any_receive(struct endpoint *e)
{
	struct ibv_qp_init_attr_ex init = {.send_cq = e->send_cq,
					   .recv_cq = e->recv_cq,
					   .cap = {4, 4, 1, 1, 0},
					   .qp_type = IBV_QPT_RC,
					   .comp_mask = IBV_QP_INIT_ATTR_PD,
					   .pd = e->pd};
	struct mlx5dv_qp_init_attr flags = {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
					    .create_flags = OOO_DP};

	assert_ok(ibv_destroy_qp(e->qp));
	e->qp = mlx5dv_create_qp(e->context, &init, &flags);
	assert_non_null(e->qp);
	e->local.qpn = e->qp->qp_num;
}

static struct endpoint *connect_beside(struct peer *peer, const struct endpoint *base,
				       unsigned needs)
{
	struct endpoint *e = open_endpoint(.beside = base, .size = BUFFER_BYTES, .depth = 4);

	if (needs & ANY_RECEIVE)
		allow_any_receive(e);
	return connect_endpoint(peer, e);
}

static bool run_round(struct peer *peer, const struct litmus *test, const struct endpoint *base,
		      bool twin)
{
	struct round round = {.peer = peer, .is_p = is_first(peer), .twin = twin};

	memset(base->buffer, 0, BUFFER_BYTES);
	round.e = connect_beside(peer, base, test->needs);
	round.second = test->needs & SECOND_QP ? connect_beside(peer, base, 0) : NULL;

	bool weak = test->run(&round);

	weak |= exchange_number(peer, weak);
	close_endpoint(round.e);
	if (round.second)
		close_endpoint(round.second);
	barrier(peer);
	if (weak && round.is_p)
		fprintf(stderr, "weak outcome: %s%s\n", test->name, twin ? ", corrected" : "");
	return weak;
}

uint64_t run_seed(struct peer *peer, uint64_t question)
{
	struct endpoint *strict = open_endpoint(.size = BUFFER_BYTES);
	struct endpoint *relaxed =
		open_endpoint(.size = BUFFER_BYTES,
			      .access = FULL_ACCESS | IBV_ACCESS_RELAXED_ORDERING);
	uint64_t seen = 0;

	for (unsigned bit = 0; bit < 64; bit++) {
		if (!(question & ~REPEAT & BIT(bit)))
			continue;
		const struct litmus *test = &litmus_tests[bit % TWINS];
		const struct endpoint *base = test->needs & RELAXED_REGION ? relaxed : strict;

		for (unsigned left = question & REPEAT ? ROUNDS_TO_APPEAR : 1;
		     left && !(seen & BIT(bit)); left--)
			seen |= run_round(peer, test, base, bit >= TWINS) ? BIT(bit) : 0;
	}
	return seen;
}

static uint64_t tests_with(enum verdict verdict)
{
	uint64_t tests = 0;

	for (unsigned i = 0; i < litmus_count; i++)
		if (litmus_tests[i].verdict == verdict &&
		    (is_mlx5() || !(litmus_tests[i].needs & ANY_RECEIVE)))
			tests |= BIT(i);
	return tests;
}

static void fail_for_any(uint64_t tests, const char *complaint)
{
	unsigned bit = tests ? (unsigned)__builtin_ctzll(tests) : 0;

	if (tests)
		fail_with("%s: %s%s", complaint, litmus_tests[bit % TWINS].name,
			  bit >= TWINS ? ", corrected" : "");
}

static void expect_to_appear(const char *kinds, uint64_t tests)
{
	for (unsigned i = 0; i < litmus_count; i++)
		if (is_on_wire() && litmus_tests[i].needs & ONE_HOST)
			tests &= ~BIT(i);
	for (unsigned seed = 1; tests && seed <= SEEDS_TO_APPEAR; seed += SEEDS_IN_ONE_GO)
		tests &= ~run_seeds((struct seeds){seed, SEEDS_IN_ONE_GO, kinds, tests | REPEAT});
	fail_for_any(tests, "no seed gave the weak outcome");
}

static void expect_never(const char *kinds, uint64_t tests)
{
	struct seeds seeds = {1, count_from("TEST_CHAOS_SEEDS", 10), kinds, tests};

	fail_for_any(run_seeds(seeds), "a forbidden outcome appeared");
}

TEST(by_default__each_allowed_outcome_appears)
{
	expect_to_appear("", tests_with(BY_DEFAULT));
}

TEST(with_all__each_outcome_of_class_c_appears)
{
	expect_to_appear(",all", tests_with(WITH_ALL));
}

TEST(by_default__nothing_else_appears, .seconds = 1800)
{
	expect_never("", tests_with(FORBIDDEN) | tests_with(WITH_ALL) |
				 (tests_with(BY_DEFAULT) | tests_with(WITH_ALL)) << TWINS);
}

/* The twins of classes A and B rely on what a ConnectX does, such as WRITEs that stay in order. */
TEST(with_all__nothing_else_appears, .seconds = 1800)
{
	expect_never(",all", tests_with(FORBIDDEN) | tests_with(WITH_ALL) << TWINS);
}
