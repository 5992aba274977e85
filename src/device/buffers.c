/* Our own registered memory, addressed by a list of keys and ranges and checked on each access. */
#include "device/buffers.h"

#include "memory/access/own.h"
#include "memory/maps.h"

/* A run of bytes within one entry of the list. */
struct piece {
	struct av_key_use use;
	uint64_t address;
	av_range_id range_id;
	bool plain;
};

static void remember(const struct av_buffers *buffers, const struct av_key_use *use,
		     const struct av_grant *grant, uint32_t epoch)
{
	if (!buffers->cache || grant->write_only ||
	    !av_own_is_plain(grant->range_id, grant->start + grant->to_address, grant->length))
		return;
	*buffers->cache = (struct av_local_cache){
		.key = use->key,
		.epoch = epoch,
		.access = grant->access,
		.pd = use->pd,
		.start = grant->start,
		.length = grant->length,
		.to_address = grant->to_address,
	};
}

AV_INLINE bool resolve(const struct av_buffers *buffers, const struct ibv_sge *sge,
		       struct piece *piece, struct av_cause *cause)
{
	const struct av_local_cache *cache = buffers->cache;
	uint32_t epoch = av_epoch(av_self);
	struct av_grant grant;

	piece->use =
		(struct av_key_use){buffers->role,   sge->lkey, buffers->pd, buffers->qp_number,
				    buffers->access, sge->addr, sge->length};
	piece->address = sge->addr;
	piece->range_id = 0;
	piece->plain = true;
	if (buffers->is_inline)
		return true;
	if (cache && cache->epoch == epoch && cache->pd == buffers->pd &&
	    av_cache_covers(cache, sge, buffers->access)) {
		piece->address += cache->to_address;
		return true;
	}
	if (!av_key_check(av_arena, &piece->use, &grant, cause))
		return false;
	piece->address += grant.to_address;
	piece->range_id = grant.range_id;
	piece->plain = av_own_is_plain(grant.range_id, piece->address, sge->length);
	remember(buffers, &piece->use, &grant, epoch);
	return true;
}

AV_INLINE bool find(const struct av_buffers *buffers, uint32_t offset, uint32_t length,
		    struct piece *piece, struct av_cause *cause)
{
	uint32_t skipped = 0;

	for (uint32_t i = 0; i < buffers->count; i++) {
		struct ibv_sge sge = buffers->sges[i];

		if (offset - skipped < sge.length) {
			sge.addr += offset - skipped;
			sge.length = AV_MIN(length, sge.length - (offset - skipped));
			return resolve(buffers, &sge, piece, cause);
		}
		skipped += sge.length;
	}
	return av_refuse(cause, RECV_TOO_SMALL, (uint64_t)offset + length, skipped);
}

bool av_buffers_check(const struct av_buffers *buffers, struct av_cause *cause)
{
	struct piece piece;

	for (uint32_t i = 0; i < buffers->count; i++)
		if (buffers->sges[i].length && !resolve(buffers, &buffers->sges[i], &piece, cause))
			return false;
	return true;
}

bool av_buffers_locate(const struct av_buffers *buffers, uint32_t offset, uint32_t length,
		       struct iovec *found, struct av_cause *cause)
{
	struct piece piece;

	*found = (struct iovec){0};
	if (!length)
		return true;
	if (!find(buffers, offset, length, &piece, cause))
		return false;
	*found = (struct iovec){piece.plain ? av_pointer(piece.address) : NULL, piece.use.length};
	return true;
}

bool av_buffers_read(const struct av_buffers *buffers, uint32_t offset, void *to, uint32_t length,
		     struct av_cause *cause)
{
	struct piece piece;

	for (uint32_t done = 0; done < length; done += (uint32_t)piece.use.length) {
		if (!find(buffers, offset + done, length - done, &piece, cause))
			return false;
		if (piece.plain)
			av_copy((char *)to + done, av_pointer(piece.address), piece.use.length);
		else if (!av_own_read(piece.range_id, piece.address, (char *)to + done,
				      piece.use.length))
			return av_key_unmapped(&piece.use, cause);
	}
	return true;
}

bool av_buffers_write(const struct av_buffers *buffers, uint32_t offset, const void *from,
		      uint32_t length, struct av_cause *cause)
{
	struct piece piece;

	for (uint32_t done = 0; done < length; done += (uint32_t)piece.use.length) {
		if (!find(buffers, offset + done, length - done, &piece, cause))
			return false;
		if (unlikely(buffers->late) && piece.plain &&
		    !av_can_touch(av_range_at(av_pointer(piece.address), piece.use.length), true))
			continue;
		if (piece.plain)
			av_copy_ordered(av_pointer(piece.address), (const char *)from + done,
					piece.use.length);
		else if (!av_own_write(piece.range_id, piece.address, (const char *)from + done,
				       piece.use.length))
			return av_key_unmapped(&piece.use, cause);
	}
	return true;
}

bool av_buffers_atomic(const struct av_buffers *buffers, const struct av_atomic *atomic,
		       uint64_t *old_value, struct av_cause *cause)
{
	struct piece piece;

	if (!resolve(buffers, buffers->sges, &piece, cause))
		return false;
	if (piece.address % atomic->size)
		return av_refuse(cause, ATOMIC_ALIGNMENT, piece.address, atomic->size);
	if (piece.plain)
		*old_value = av_atomic_apply(av_pointer(piece.address), atomic);
	else if (!av_own_atomic(piece.range_id, piece.address, atomic, old_value))
		return av_key_unmapped(&piece.use, cause);
	return true;
}

bool av_buffers_copy_out(const struct av_buffers *buffers, uint32_t offset, void *to,
			 uint32_t length, struct av_cause *cause)
{
	struct av_hazard *slot = av_hazard_slot();

	av_hazard_enter_own(slot);
	bool done = av_buffers_read(buffers, offset, to, length, cause);

	av_hazard_leave(slot);
	return done;
}

bool av_buffers_copy_in(const struct av_buffers *buffers, uint32_t offset, const void *from,
			uint32_t length, struct av_cause *cause)
{
	struct av_hazard *slot = av_hazard_slot();

	av_hazard_enter_own(slot);
	bool done = av_buffers_write(buffers, offset, from, length, cause);

	av_hazard_leave(slot);
	return done;
}
