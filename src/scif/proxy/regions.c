#include "scif/proxy/regions.h"

#include <errno.h>
#include <sys/random.h>

#include "os/util.h"

int add_region(struct regions *regions, const struct registration *registration, uint32_t *key)
{
	uint32_t access = registration->access;

	if (access & ~(uint32_t)(AVP_LOCAL_WRITE | AVP_REMOTE_WRITE) ||
	    access == AVP_REMOTE_WRITE || registration->offset < 0 ||
	    registration->length > (uint64_t)(INT64_MAX - registration->offset))
		return EINVAL;
	if (regions->live == AVP_MAX_REGIONS)
		return ENOMEM;

	/* Staying among the low slots keeps most of the table untouched. */
	uint32_t span = AV_MIN(2 * regions->live + 16, AVP_MAX_REGIONS), slot;
	uint16_t tag = 0;

	do
		slot = regions->next_slot++ % span;
	while (regions->slots[slot].key);

	struct region *region = &regions->slots[slot];

	if (getrandom(&tag, sizeof(tag), GRND_NONBLOCK) < 0)
		tag = (uint16_t)regions->next_slot;
	while (!tag || tag == region->last_key / AVP_MAX_REGIONS)
		tag++;
	*key = region->key = region->last_key = (uint32_t)tag * AVP_MAX_REGIONS + slot;
	region->registration = *registration;
	regions->live++;
	return 0;
}

int remove_region(struct regions *regions, uint32_t key)
{
	if (!key || regions->slots[slot_of_key(key)].key != key)
		return EINVAL;
	regions->slots[slot_of_key(key)].key = 0;
	regions->live--;
	return 0;
}

bool translate(const struct regions *regions, struct avp_sge range, uint32_t access, off_t *offset)
{
	const struct region *region = &regions->slots[slot_of_key(range.key)];
	const struct registration *registration = &region->registration;
	uint64_t skipped = range.addr - registration->address;

	*offset = 0;
	if (!range.length)
		return true;
	if (!range.key || region->key != range.key || access & ~registration->access ||
	    skipped > registration->length || range.length > registration->length - skipped)
		return false;
	*offset = registration->offset + (off_t)skipped;
	return true;
}

bool allows_all(const struct regions *regions, const struct avp_request *request, uint32_t access)
{
	off_t offset;

	for (uint32_t i = 0; i < request->sge_count; i++)
		if (!translate(regions, request->sges[i], access, &offset))
			return false;
	return true;
}

uint64_t length_of(const struct avp_request *request)
{
	uint64_t length = 0;

	for (uint32_t i = 0; i < request->sge_count; i++)
		length += request->sges[i].length;
	return length;
}

struct avp_sge part_at(const struct avp_request *request, uint32_t position, uint32_t limit)
{
	const struct avp_sge *sge = request->sges;

	for (; position >= sge->length; sge++)
		position -= sge->length;
	return (struct avp_sge){sge->addr + position, AV_MIN(sge->length - position, limit),
				sge->key};
}
