/* The published table of keys, and the one check that decides what a key allows. */
#pragma once

#include "device/published.h"
#include "os/lock.h"

#define AV_REMOTE_ACCESS \
	(IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

/*
 * A key is a tag (bits 0-7) and a secret permutation of its slot (bits 8-29). An rkey also has bit
 * 30 set, except under --as mlx5. Either form works in either role, as on a ConnectX; the bit only
 * lets us warn.
 */
#define AV_KEY_REMOTE_BIT (1U << 30)
#define AV_KEY_TAG_MASK 0xffU

enum av_key_role {
	AV_KEY_LOCAL,
	AV_KEY_REMOTE,
	AV_KEY_RECEIVE
};

struct av_key_use {
	enum av_key_role role;
	uint32_t key, pd, qp_number;
	uint32_t access; /* the flags that it needs */
	uint64_t start, length;
};

/* All that the key allows to such a use. It holds while the owner's epoch does. */
struct av_grant {
	uint64_t start, length;
	uint64_t to_address; /* add it to a request's address */
	av_range_id range_id;
	uint32_t access;
	uint32_t guard_offset, guard_value;
	bool write_only; /* a DMA mapping that the device may not read */
};

/* A grant on plain memory of our own, remembered for as long as our epoch stays the same. */
struct av_local_cache {
	uint32_t key, epoch, access, pd;
	uint64_t start, length, to_address;
};

struct av_key_table *av_key_table(char *arena);
/* The slot that a key names, whether or not it is live; NULL if there is none. */
struct av_key_entry *av_key_entry(char *arena, uint32_t key);

bool av_key_check(char *arena, const struct av_key_use *use, struct av_grant *grant,
		  struct av_cause *cause);
/* For a use that passed the check, but met an on-demand address with nothing behind it. */
bool av_key_unmapped(const struct av_key_use *use, struct av_cause *cause);

/* Whether a QP may invalidate the key, and the invalidation itself. role is local or remote. */
bool av_key_check_invalidate(char *arena, enum av_key_role role, uint32_t key, uint32_t qp_number,
			     struct av_cause *cause);
void av_key_kill(struct av_key_entry *entry);

/* Our own table. Its entries change under av_keys_lock, inside which no other lock is taken. */
extern struct av_lock av_keys_lock;
int av_keys_start(void);
/* A new key is not live, and its entry is blank. 0 means that the table is full. */
uint32_t av_key_allocate(void);
void av_key_free(uint32_t key);
uint32_t av_key_as_rkey(uint32_t key);
/* The key of a DMA mapping's entry and the mapping's addresses lead to each other. */
uint64_t av_key_dma_base(uint32_t key);
struct av_key_entry *av_key_dma_entry(char *arena, uint64_t dma_address);
