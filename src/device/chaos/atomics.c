/* Atomics that are atomic only against each other. atomics.h gives the argument. */
#include "device/chaos/atomics.h"

#include "ipc/fabric.h"
#include "os/scratch.h"

#define MOST_TRIES 32
/* Adapters beyond these share counts, which only splits fewer atomics. */
#define ADAPTERS 1024

struct counts {
	_Atomic uint32_t begun, ended;
};

static struct table {
	struct counts any, adapters[ADAPTERS];
	_Atomic av_member_id counting[AV_MAX_MEMBERS];
} * table;

void av_atomics_start(void)
{
	av_member_id self = av_fabric_self();

	table = av_fabric_map_table("atomics", sizeof(*table));
	if (table)
		atomic_store(&table->counting[self % AV_MAX_MEMBERS], self);
}

static struct counts *counts_of(av_port_id id)
{
	const struct av_port *port = id ? av_port_by_id(id) : NULL;

	return port ? &table->adapters[port->device->ports[0].id % ADAPTERS] : &table->any;
}

void av_atomic_begins(av_port_id port)
{
	if (table)
		atomic_fetch_add(&counts_of(port)->begun, 1);
}

void av_atomic_ends(av_port_id port)
{
	if (table)
		atomic_fetch_add(&counts_of(port)->ended, 1);
}

static uint32_t begun_through(av_port_id port)
{
	return atomic_load(&counts_of(port)->begun) + atomic_load(&table->any.begun);
}

static bool all_members_count(void)
{
	AV_SCRATCH(av_member_id, members, AV_MAX_MEMBERS);

	for (size_t count = av_fabric_members(members); count--;)
		if (atomic_load(&table->counting[members[count] % AV_MAX_MEMBERS]) !=
		    members[count])
			return false;
	return true;
}

static struct av_atomic compare_and_swap(uint64_t expected, uint64_t value)
{
	return (struct av_atomic){.kind = AV_COMPARE_SWAP,
				  .size = sizeof(uint64_t),
				  .value = value,
				  .value_mask = UINT64_MAX,
				  .compare = expected,
				  .compare_mask = UINT64_MAX};
}

bool av_split_begin(struct av_split_atomic *split, av_port_id port, const struct av_atomic *whole)
{
	if (!table || counts_of(port) == &table->any || whole->size != sizeof(uint64_t) ||
	    whole->big_endian || !all_members_count())
		return false;
	uint32_t ended = atomic_load(&counts_of(port)->ended) + atomic_load(&table->any.ended);

	*split = (struct av_split_atomic){.whole = *whole,
					  .next = {.kind = AV_FETCH_ADD, .size = sizeof(uint64_t)},
					  .begun = begun_through(port),
					  .port = port};
	return split->begun == ended;
}

bool av_split_continue(struct av_split_atomic *split, uint64_t returned)
{
	if (split->gave_up || (split->tries && returned == split->next.compare)) {
		split->result = split->gave_up ? returned : split->sampled;
		return true;
	}
	if (!split->tries) {
		split->result = split->sampled = returned;
		/* A compare that fails writes nothing. */
		if (split->whole.kind == AV_COMPARE_SWAP &&
		    (returned ^ split->whole.compare) & split->whole.compare_mask)
			return true;
		split->counted = true;
		av_atomic_begins(split->port);
	} else if (split->tries == MOST_TRIES || !all_members_count() ||
		   begun_through(split->port) != split->begun + 1) {
		split->gave_up = true;
		split->next = split->whole;
		return false;
	}
	uint64_t value = split->sampled;

	av_atomic_apply(&value, &split->whole);
	split->next = compare_and_swap(returned, value);
	split->tries++;
	return false;
}

void av_split_end(struct av_split_atomic *split)
{
	if (split->counted)
		av_atomic_ends(split->port);
	split->counted = false;
}
