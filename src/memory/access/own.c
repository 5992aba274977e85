/* Access to our own pinned memory. */
#include "memory/access/own.h"
#include "memory/access/copy.h"
#include "memory/maps.h"
#include "memory/region/table.h"

bool av_own_is_plain(av_range_id range_id, uint64_t address, uint64_t length)
{
	const struct av_range_entry *entry = &av_own_table->pins[range_id];
	struct av_range run = {address, address + length};

	return !(av_acquire(&entry->flags) & (AV_RANGE_ON_DEMAND | AV_RANGE_VOID)) &&
	       !av_hole_at(av_own_table, entry, address, &run) && run.end == address + length;
}

bool av_own_access(av_range_id range_id, uint64_t address, void *buffer, size_t length,
		   unsigned how)
{
	const struct av_range_entry *entry = &av_own_table->pins[range_id];
	unsigned flags = av_acquire(&entry->flags);
	bool writing = how & AV_OWN_WRITE;

	for (size_t done = 0; done < length;) {
		struct av_range run = {address + done, address + length};
		bool is_void =
			flags & AV_RANGE_VOID || av_hole_at(av_own_table, entry, run.start, &run);
		size_t size = av_range_length(run);
		char *bytes = (char *)buffer + done;

		done += size;
		if (is_void) {
			if (!writing)
				memset(bytes, 0, size);
		} else if ((how & AV_OWN_WARY || flags & AV_RANGE_ON_DEMAND) &&
			   !av_can_touch(run, writing)) {
			return false;
		} else if (writing) {
			av_copy_ordered(av_pointer(run.start), bytes, size);
		} else {
			av_copy(bytes, av_pointer(run.start), size);
		}
	}
	return true;
}

bool av_own_read(av_range_id range_id, uint64_t address, void *to, size_t length)
{
	return av_own_access(range_id, address, to, length, 0);
}

bool av_own_write(av_range_id range_id, uint64_t address, const void *from, size_t length)
{
	return av_own_access(range_id, address, (void *)from, length, AV_OWN_WRITE);
}

bool av_own_atomic(av_range_id range_id, uint64_t address, const struct av_atomic *atomic,
		   uint64_t *old)
{
	const struct av_range_entry *entry = &av_own_table->pins[range_id];
	struct av_range word = {address, address + atomic->size};

	*old = 0;
	if (av_acquire(&entry->flags) & AV_RANGE_VOID ||
	    av_hole_at(av_own_table, entry, address, &word))
		return true;
	if (!av_can_touch(word, true))
		return false;
	*old = av_atomic_apply(av_pointer(address), atomic);
	return true;
}
