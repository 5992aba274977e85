/* Registered ranges: memory of this process that peers may reach. The owner's side of memory/. */
#pragma once

#include "memory/region/reason.h"
#include "os/util.h"

#define AV_MAX_RANGES (1U << 20)

/* Below AV_MAX_RANGES. 0 is no range. */
typedef uint32_t av_range_id;

enum av_range_flags {
	AV_RANGE_WRITABLE = 1 << 0,
	AV_RANGE_ON_DEMAND = 1 << 1, /* follows whatever is mapped there; may cover all addresses */
	AV_RANGE_PRIVATE = 1 << 2,   /* no peer will reach it, so adoption gains nothing */
	AV_RANGE_MUST_SHARE = 1 << 3, /* for av_reach_map: adopted under any --memory */
	AV_RANGE_VOID = 1 << 4,       /* no memory: writes vanish and reads give zeros */
};

/* Sets up memory/, after av_fabric_join. Idempotent. Returns 0 or an errno. */
int av_memory_start(void);

/*
 * Returns 0, EFAULT (not mapped) or EACCES (mapped without the needed permission), with the first
 * such address in *bad_address.
 */
int av_memory_check(uint64_t address, uint64_t length, bool writable, uint64_t *bad_address);

/* Lets peers map what they safely can. Returns as av_memory_check does, or ENOMEM. */
int av_register_range(uint64_t address, uint64_t length, unsigned flags, av_range_id *range_id,
		      uint64_t *bad_address);
/* The caller has withdrawn whatever led to the range. Includes av_revoke(0, range_id). */
void av_deregister_range(av_range_id range_id);

/* How many of a range's bytes peers can map, and why they cannot map the rest. */
enum av_reason av_describe_range(av_range_id range_id, uint64_t *mapped);

/*
 * Access to our own registered memory, inside a hazard section. Plain memory may simply be
 * dereferenced, for as long as our epoch stays the same. The others cope with every kind, and
 * return false for an on-demand address that is not mapped.
 */
bool av_own_is_plain(av_range_id range_id, uint64_t address, uint64_t length);
bool av_own_read(av_range_id range_id, uint64_t address, void *to, size_t length);
bool av_own_write(av_range_id range_id, uint64_t address, const void *from, size_t length);

/* Called, with no lock of memory/ held, before the program unmaps or discards registered pages. */
typedef void av_unmap_listener(uint64_t address, uint64_t length);
#define AV_UNMAP_LISTENERS 4
/* Idempotent. */
void av_on_unmap(av_unmap_listener *listener);
