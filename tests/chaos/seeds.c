#include "chaos/seeds.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "roce/hosts.h"

/* They sleep for most of their time. */
#define PAIRS_AT_ONCE 10

unsigned count_from(const char *variable, unsigned otherwise)
{
	const char *value = getenv(variable);

	return value ? (unsigned)strtoul(value, NULL, 10) : otherwise;
}

bool is_on_wire(void)
{
	return getenv("TEST_ON_WIRE");
}

static uint64_t run_pair(struct peer *peer, uint64_t question)
{
	char fabric[512];

	if (is_on_wire()) {
		snprintf(fabric, sizeof(fabric), "%s-%d", getenv("ANYVERBS_FABRIC"), getpid());
		become_host(peer);
		setenv("ANYVERBS_FABRIC", fabric, 1);
	}
	uint64_t answer = run_seed(peer, question);

	barrier(peer);
	return answer;
}

static void second(struct peer *first)
{
	run_pair(first, hear_number(first));
}

static void first(struct peer *parent)
{
	uint64_t question = hear_number(parent);

	fprintf(stderr, "--chaos %s\n", getenv("ANYVERBS_CHAOS"));

	struct peer *peer = spawn(second);

	tell_number(peer, question);
	tell_number(parent, run_pair(peer, question));
}

uint64_t run_seeds(struct seeds seeds)
{
	struct peer *running[PAIRS_AT_ONCE];
	uint64_t answers = 0;
	char env[1024];

	for (unsigned i = 0; i < seeds.count + PAIRS_AT_ONCE; i++) {
		struct peer **slot = &running[i % PAIRS_AT_ONCE];

		if (i >= PAIRS_AT_ONCE) {
			answers |= hear_number(*slot);
			join(*slot);
		}
		if (i >= seeds.count)
			continue;
		snprintf(env, sizeof(env), "ANYVERBS_CHAOS=%u%s ANYVERBS_FABRIC=%s/fabric%u",
			 seeds.first + i, seeds.kinds, scratch_directory(), i % PAIRS_AT_ONCE);
		*slot = spawn_with(first, env);
		tell_number(*slot, seeds.question);
	}
	return answers;
}
