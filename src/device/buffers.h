/* Our own registered memory, addressed by a list of keys and ranges and checked on each access. */
#pragma once

#include <sys/uio.h>

#include "device/keys.h"
#include "memory/access/copy.h"

struct av_buffers {
	const struct ibv_sge *sges;
	uint32_t count;
	bool is_inline; /* the addresses need no key */
	enum av_key_role role;
	uint32_t pd, qp_number;
	uint32_t access;              /* the flags that the keys need */
	struct av_local_cache *cache; /* or NULL */
	bool late; /* free() may have unmapped the buffers since the bytes came */
};

AV_INLINE bool av_cache_covers(const struct av_local_cache *cache, const struct ibv_sge *sge,
			       uint32_t access)
{
	return cache->key == sge->lkey && !(access & ~cache->access) &&
	       av_within(sge->addr, sge->length, cache->start, cache->length);
}

bool av_buffers_check(const struct av_buffers *buffers, struct av_cause *cause);

/*
 * These three run inside a hazard section, and the list must be long enough. The first gives the
 * longest piece at offset, up to length; its base is NULL if that memory is not plain. A write
 * stores its final word last.
 */
bool av_buffers_locate(const struct av_buffers *buffers, uint32_t offset, uint32_t length,
		       struct iovec *piece, struct av_cause *cause);
bool av_buffers_read(const struct av_buffers *buffers, uint32_t offset, void *to, uint32_t length,
		     struct av_cause *cause);
bool av_buffers_write(const struct av_buffers *buffers, uint32_t offset, const void *from,
		      uint32_t length, struct av_cause *cause);
/* Also inside a section: an atomic on the word that is the list's one buffer. */
bool av_buffers_atomic(const struct av_buffers *buffers, const struct av_atomic *atomic,
		       uint64_t *old_value, struct av_cause *cause);

/* Reading and writing in a section of their own. */
bool av_buffers_copy_out(const struct av_buffers *buffers, uint32_t offset, void *to,
			 uint32_t length, struct av_cause *cause);
bool av_buffers_copy_in(const struct av_buffers *buffers, uint32_t offset, const void *from,
			uint32_t length, struct av_cause *cause);
