/* A table of the fabric that is mapped on first use. */
#pragma once

#include "ipc/fabric.h"
#include "os/fork.h"

struct av_table {
	void *_Atomic mapping;
	_Atomic uint32_t generation; /* a forked child does not inherit the mapping */
};

/* NULL with errno. Two threads may both map it, and either mapping serves. */
static inline void *av_table_map(struct av_table *table, const char *name, size_t size)
{
	if (av_acquire(&table->generation) == av_fork_generation && av_acquire(&table->mapping))
		return av_acquire(&table->mapping);

	void *mapping = av_fabric_map_table(name, size);

	if (mapping) {
		av_release(&table->mapping, mapping);
		av_release(&table->generation, av_fork_generation);
	}
	return mapping;
}
