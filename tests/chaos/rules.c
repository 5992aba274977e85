#include "chaos/rules.h"

#define LINE 64
#define WORD 8

/* Whether the step of a later request may come before the step of an earlier one. */
static bool may_pass(const struct history *h, const struct step *earlier, const struct step *later)
{
	const struct posted *first = &h->requests[earlier->request];
	const struct posted *second = &h->requests[later->request];
	bool two_writes = first->operation == WRITE && second->operation == WRITE;

	if (later->kind == COMPLETE)
		return h->class_c && earlier->kind == PLACE && first->operation == WRITE;
	switch (earlier->kind) {
	case GATHER:
		return false;
	case PLACE:
		return later->kind == GATHER ||
		       (two_writes && (h->class_c || (first->relaxed && second->relaxed)));
	case SAMPLE:
		if (later->kind == GATHER || is_atomic(first))
			return later->kind == GATHER;
		return later->kind == PLACE ||
		       (later->kind == SAMPLE && (is_atomic(second) || h->class_c));
	case LAND:
		return later->kind != LAND;
	default:
		return true;
	}
}

/* Two steps of one request, as they came. */
static bool follows(const struct history *h, const struct step *before, const struct step *after)
{
	static const unsigned ranks[] = {
		[GATHER] = 0, [SAMPLE] = 0, [PLACE] = 1, [LAND] = 2, [COMPLETE] = 3};
	const struct posted *request = &h->requests[before->request];
	bool write = request->operation == WRITE;

	if (before->kind == PLACE && after->kind == PLACE)
		return write && (after->offset > before->offset || request->relaxed || h->class_c);
	if (before->kind == SAMPLE && after->kind == SAMPLE)
		return request->operation == READ;
	if (before->kind == COMPLETE && after->kind == PLACE)
		return write && h->class_c;
	return ranks[before->kind] < ranks[after->kind];
}

static unsigned times_touched(const struct history *h, unsigned request, enum step_kind kind,
			      uint32_t byte)
{
	unsigned times = 0;

	for (const struct step *s = h->steps; s < h->steps + h->step_count; s++)
		times += s->request == request && s->kind == kind &&
			 (kind == COMPLETE || byte - s->offset < s->length);
	return times;
}

/* Only a READ may touch a byte twice. */
static bool is_whole(const struct history *h, unsigned index)
{
	const struct posted *request = &h->requests[index];
	const bool wanted[STEP_KINDS] = {[GATHER] = !is_fetch(request) && !request->is_inline,
					 [PLACE] = request->operation != READ,
					 [SAMPLE] = is_fetch(request),
					 [LAND] = is_fetch(request),
					 [COMPLETE] = true};

	for (enum step_kind kind = GATHER; kind < STEP_KINDS; kind++)
		for (uint32_t byte = 0; byte < request->length; byte++) {
			unsigned times = times_touched(h, index, kind, byte);

			if (times != wanted[kind] &&
			    !(times > 1 && kind == SAMPLE && request->operation == READ))
				return false;
		}
	return true;
}

static bool is_cut_well(const struct history *h, const struct step *step)
{
	const struct posted *request = &h->requests[step->request];
	uint32_t end = step->offset + step->length, unit = h->class_c ? WORD : LINE;

	return step->kind == COMPLETE ||
	       (end <= request->length &&
		(!step->offset || !((request->remote + step->offset) % unit)) &&
		(end == request->length || !((request->remote + end) % unit)));
}

/* The READs and atomics before the step's request whose results have not landed by then. */
static unsigned outstanding(const struct history *h, const struct step *step)
{
	unsigned count = 0;

	for (const struct step *s = step; s < h->steps + h->step_count; s++)
		count += s->kind == LAND && s->request < step->request;
	return count;
}

static const char *judge_step(const struct history *h, const struct step *step)
{
	const struct posted *request = &h->requests[step->request];

	if (!is_cut_well(h, step))
		return "a message is cut within a cache line or a word";
	if (request->fenced && outstanding(h, step))
		return "a fenced request began before an earlier result had landed";
	if (step->kind == SAMPLE && outstanding(h, step) >= h->read_depth)
		return "more READs and atomics were in flight than the QP allows";
	for (const struct step *next = step + 1; next < h->steps + h->step_count; next++) {
		if (next->request == step->request && !follows(h, step, next))
			return "the steps of one request are out of order";
		if (next->request < step->request && !may_pass(h, next, step))
			return "a step passed one that must stay ahead of it";
	}
	return NULL;
}

const char *broken_rule(const struct history *h)
{
	const char *rule = NULL;

	for (unsigned i = 0; i < h->request_count; i++)
		if (!is_whole(h, i))
			return "a step is missing, or was made twice";
	for (unsigned i = 0; !rule && i < h->step_count; i++)
		rule = judge_step(h, &h->steps[i]);
	return rule;
}

uint64_t passes_in(const struct history *h)
{
	uint64_t passes = 0;

	for (const struct step *step = h->steps; step < h->steps + h->step_count; step++)
		for (const struct step *next = step + 1; next < h->steps + h->step_count; next++)
			if (next->request < step->request)
				passes |= UINT64_C(1) << (next->kind * STEP_KINDS + step->kind);
	return passes;
}
