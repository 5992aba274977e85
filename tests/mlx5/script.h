/* A fuzzer's input, read as a script. */
#pragma once

#include <stdlib.h>

#include "mlx5/mailbox.h"

struct script {
	const uint8_t *next, *end;
};

static inline uint8_t next_byte(struct script *script)
{
	return script->next < script->end ? *script->next++ : 0;
}

/* Overwrites a few of the bytes. */
static inline void alter(struct script *script, uint8_t *bytes, size_t size)
{
	for (unsigned changes = next_byte(script) % 4; changes; changes--) {
		size_t offset = next_byte(script);

		offset += (size_t)next_byte(script) << 8;
		bytes[offset % size] = next_byte(script);
	}
}

/* The explanations are still composed, into a report that nobody reads. */
static inline void choose_settings(void)
{
	setenv("ANYVERBS_AS", "mlx5", 1);
	setenv("ANYVERBS_QUIET", "1", 1);
	setenv("ANYVERBS_REPORT", "/dev/null", 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
