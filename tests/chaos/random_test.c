/*
 * Random programs under --chaos. The steps that the device records must obey the rules, and acting
 * them out on a model must give what both processes really have in memory, so the record cannot
 * lie. TEST_CHAOS_PROGRAMS says how many programs each case runs.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "chaos/rules.h"
#include "chaos/seeds.h"

#define PROGRAMS_PER_SEED 20
#define LONGEST 200

/* Requests crowd into the first part of each buffer. The target has it twice, the second relaxed.
 */
enum {
	CROWDED = 512,
	CONSTANT = CROWDED, /* at the requester: the sources of inline data */
	RECEIVES = 2 * CROWDED,
	MEMORY = RECEIVES + MOST_REQUESTS * LONGEST,
};

#define PASS(earlier, later) (UINT64_C(1) << ((earlier)*STEP_KINDS + (later)))

static const char *const step_names[] = {"gather", "place", "sample", "land", "complete"};
static const enum ibv_wr_opcode opcodes[] = {
	IBV_WR_SEND,      IBV_WR_RDMA_WRITE,           IBV_WR_RDMA_WRITE_WITH_IMM,
	IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP};

struct model {
	uint8_t local[MEMORY], remote[MEMORY];
	uint8_t carried[MOST_REQUESTS][LONGEST];
};

static struct posted random_request(unsigned index, const struct model *model)
{
	static const enum operation mix[] = {SEND, WRITE, WRITE, WRITE,     WRITE_WITH_IMM,
					     READ, READ,  READ,  FETCH_ADD, COMPARE_SWAP};
	struct posted r = {.operation = mix[random_below(sizeof(mix) / sizeof(*mix))],
			   .length = 1 + (uint32_t)random_below(LONGEST),
			   .fenced = !random_below(6),
			   .relaxed = random_below(2),
			   .compare_add = random_number(),
			   .swap = random_number()};

	r.length = is_atomic(&r) ? 8 : r.length;
	r.is_inline = !is_fetch(&r) && r.length <= 64 && random_below(2);
	r.local = (uint32_t)random_below(CROWDED - r.length) + (r.is_inline ? CONSTANT : 0);
	r.remote = (uint32_t)random_below(CROWDED - r.length) + (r.relaxed ? CROWDED : 0);
	if (is_atomic(&r))
		r.remote &= ~7U;
	if (r.operation == SEND)
		r.remote = RECEIVES + index * LONGEST;
	if (r.operation == COMPARE_SWAP && random_below(2))
		memcpy(&r.compare_add, model->remote + r.remote, 8);
	return r;
}

static void place_atomic(struct model *model, const struct posted *request, const uint8_t *sampled)
{
	uint64_t value;

	memcpy(&value, sampled, 8);
	if (request->operation == COMPARE_SWAP && value != request->compare_add)
		return;
	value = request->operation == FETCH_ADD ? value + request->compare_add : request->swap;
	memcpy(model->remote + request->remote, &value, 8);
}

static void act_out(struct model *model, const struct history *h)
{
	for (const struct step *step = h->steps; step < h->steps + h->step_count; step++) {
		const struct posted *request = &h->requests[step->request];
		uint8_t *local = model->local + request->local + step->offset;
		uint8_t *remote = model->remote + request->remote + step->offset;
		uint8_t *carried = model->carried[step->request] + step->offset;

		if (step->kind == GATHER || step->kind == SAMPLE)
			memcpy(carried, step->kind == GATHER ? local : remote, step->length);
		else if (step->kind == LAND)
			memcpy(local, carried, step->length);
		else if (step->kind == PLACE && is_atomic(request))
			place_atomic(model, request, carried);
		else if (step->kind == PLACE)
			memcpy(remote, request->is_inline ? local : carried, step->length);
	}
}

static void read_steps(struct history *h, const char *path)
{
	char *text = read_text(path);

	for (char *rest = text; *rest; rest++) {
		struct step *step = &h->steps[h->step_count];

		assert_true(h->step_count++ < MOST_STEPS);
		step->request = (unsigned)strtoul(strchr(rest, ' '), &rest, 10);
		assert_in_range(step->request, 0, h->request_count - 1);
		while (strncmp(rest + 1, step_names[step->kind], strlen(step_names[step->kind])) !=
		       0)
			assert_true(++step->kind < STEP_KINDS);
		step->offset = (uint32_t)strtoul(strchr(rest + 1, ' '), &rest, 10);
		step->length = (uint32_t)strtoul(rest, &rest, 10);
	}
	free(text);
	assert_ok(truncate(path, 0));
}

static void fail_history(const struct history *h, const char *complaint)
{
	for (const struct posted *r = h->requests; r < h->requests + h->request_count; r++)
		fprintf(stderr, "request %td: opcode %d local %u remote %u length %u%s\n",
			r - h->requests, opcodes[r->operation], r->local, r->remote, r->length,
			r->fenced ? " fenced" : "");
	for (const struct step *s = h->steps; s < h->steps + h->step_count; s++)
		fprintf(stderr, "%u %s %u %u\n", s->request, step_names[s->kind], s->offset,
			s->length);
	fail_with("%s", complaint);
}

static void post_all(const struct endpoint *e, const struct history *h, uint32_t relaxed_key)
{
	for (const struct posted *r = h->requests; r < h->requests + h->request_count; r++)
		post(e, opcodes[r->operation], .id = (uint64_t)(r - h->requests),
		     .local = e->buffer + r->local, .length = r->length,
		     .remote = e->remote.address + r->remote,
		     .rkey = r->relaxed ? relaxed_key : e->remote.rkey,
		     .compare_add = r->compare_add, .swap = r->swap,
		     .flags = IBV_SEND_SIGNALED | (r->fenced ? IBV_SEND_FENCE : 0) |
			      (r->is_inline ? IBV_SEND_INLINE : 0));
	for (unsigned i = 0; i < h->request_count; i++)
		assert_int_equal(expect_completion(e->send_cq, IBV_WC_SUCCESS).wr_id, i);
}

static void serve(struct peer *peer, const struct endpoint *e, const struct history *h)
{
	unsigned receives = 0;

	for (unsigned i = 0; i < h->request_count; i++)
		if (h->requests[i].operation == SEND || h->requests[i].operation == WRITE_WITH_IMM)
			post_receive(e, .id = receives++, .length = LONGEST,
				     .local = e->buffer + RECEIVES + (size_t)i * LONGEST);
	barrier(peer);
	for (unsigned i = 0; i < receives; i++)
		assert_int_equal(expect_completion(e->recv_cq, IBV_WC_SUCCESS).wr_id, i);
	barrier(peer);
	tell(peer, e->buffer, MEMORY);
}

/* Both processes draw the same program. */
static uint64_t run_program(struct peer *peer, const struct endpoint *base, uint32_t relaxed_key,
			    bool class_c)
{
	struct history h = {.request_count = 2 + (unsigned)random_below(MOST_REQUESTS - 1),
			    .read_depth = 1U << random_below(3),
			    .class_c = class_c};
	struct model model;
	uint8_t remote[MEMORY];

	fill_pattern(model.local, MEMORY, random_number());
	fill_pattern(model.remote, MEMORY, random_number());
	for (unsigned i = 0; i < h.request_count; i++)
		h.requests[i] = random_request(i, &model);
	memcpy(base->buffer, is_first(peer) ? model.local : model.remote, MEMORY);

	struct endpoint *e =
		connect_to(peer, .beside = base, .depth = MOST_REQUESTS,
			   .reads = (uint8_t)h.read_depth, .dest_reads = (uint8_t)h.read_depth);

	if (!is_first(peer)) {
		serve(peer, e, &h);
		close_endpoint(e);
		return 0;
	}
	barrier(peer);
	post_all(e, &h, relaxed_key);
	close_endpoint(e); /* which places what has completed early */
	barrier(peer);
	hear(peer, remote, MEMORY);
	read_steps(&h, getenv("ANYVERBS_CHAOS_STEPS"));
	if (broken_rule(&h))
		fail_history(&h, broken_rule(&h));
	act_out(&model, &h);
	if (memcmp(model.local, base->buffer, MEMORY) != 0 ||
	    memcmp(model.remote, remote, MEMORY) != 0)
		fail_history(&h, "memory is not what the recorded steps give");
	return passes_in(&h);
}

/* The question is whether class C is on. */
uint64_t run_seed(struct peer *peer, uint64_t question)
{
	char path[512];
	uint64_t passes = 0;

	snprintf(path, sizeof(path), "%s/steps.%d", scratch_directory(), getpid());
	assert_ok(close(creat(path, 0600)));
	setenv("ANYVERBS_CHAOS_STEPS", path, 1);
	seed_random(2 * (uint64_t)count_from("ANYVERBS_CHAOS", 0) + question);

	struct endpoint *base = open_endpoint(.size = 4096);
	/* A responder on a wire would reorder for itself, outside the requester's record. */
	struct ibv_mr *relaxed =
		register_memory(base->pd, base->buffer + CROWDED, CROWDED,
				FULL_ACCESS | (is_on_wire() ? 0 : IBV_ACCESS_RELAXED_ORDERING));
	uint32_t relaxed_key = (uint32_t)exchange_number(peer, relaxed->rkey);

	for (unsigned i = 0; i < PROGRAMS_PER_SEED; i++)
		passes |= run_program(peer, base, relaxed_key, question);
	return passes;
}

static void check_programs(bool class_c, uint64_t expected_passes)
{
	unsigned seeds = count_from("TEST_CHAOS_PROGRAMS", 200) / PROGRAMS_PER_SEED;
	uint64_t passes = run_seeds((struct seeds){1, seeds, class_c ? ",all" : "", class_c});

	assert_int_equal(passes & expected_passes, expected_passes);
}

TEST(by_default__random_programs_obey_the_rules, .seconds = 1800)
{
	check_programs(false, PASS(SAMPLE, GATHER) | PASS(SAMPLE, PLACE) | PASS(LAND, SAMPLE) |
				      (is_on_wire() ? 0 : PASS(PLACE, PLACE)));
}

TEST(with_all__random_programs_obey_the_rules, .seconds = 1800)
{
	check_programs(true, PASS(SAMPLE, SAMPLE) | PASS(PLACE, PLACE));
}

/* Two requests, and their steps as letters: capitals for the second's. */
static const char *judge(struct posted first, struct posted second, const char *letters)
{
	static const char kinds[] = "gpslcGPSLC";
	struct history h = {.requests = {first, second}, .request_count = 2, .read_depth = 1};

	h.requests[0].length = h.requests[1].length = 8;
	for (; *letters; letters++) {
		unsigned at = (unsigned)(strchr(kinds, *letters) - kinds);

		h.steps[h.step_count++] = (struct step){at / STEP_KINDS, at % STEP_KINDS, 0, 8};
	}
	return broken_rule(&h);
}

TEST(checker__refuses_what_the_rules_forbid)
{
	const struct posted write = {.operation = WRITE}, read = {.operation = READ};
	const struct posted add = {.operation = FETCH_ADD}, send = {.operation = SEND};
	const struct posted fenced = {.operation = WRITE, .fenced = true};
	const struct posted relaxed = {.operation = WRITE, .relaxed = true};

	assert_null(judge(read, write, "GPslcC"));
	assert_non_null(judge(read, fenced, "GslPcC"));
	assert_null(judge(add, write, "GspPlcC"));
	assert_non_null(judge(add, write, "GsPplcC"));
	assert_null(judge(relaxed, relaxed, "gGPpcC"));
	assert_non_null(judge(relaxed, write, "gGPpcC"));
	assert_non_null(judge(relaxed, send, "gGPpcC"));
	assert_non_null(judge(write, read, "gSpLcC"));
	assert_non_null(judge(write, write, "GgpPcC"));
	assert_non_null(judge(write, write, "gpGPCc"));
	assert_non_null(judge(write, write, "gcpGPC"));
	assert_non_null(judge(write, write, "gppcGPC"));
	assert_non_null(judge(write, write, "gcGPC"));
	assert_non_null(judge(read, read, "sSlLcC"));
}
