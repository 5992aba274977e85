/* Access to our own registered memory, also where the program has unmapped or protected it. */
#include "memory/access/own.h"

#include <fcntl.h>

#include "memory/maps.h"
#include "memory/region/table.h"
#include "os/descriptor.h"
#include "os/lock.h"

bool av_own_is_plain(av_range_id range_id, uint64_t address, uint64_t length)
{
	const struct av_range_entry *entry = &av_own_table->ranges[range_id];
	struct av_range run = {address, address + length};

	return !(av_acquire(&entry->flags) &
		 (AV_RANGE_ON_DEMAND | AV_RANGE_PROTECTED | AV_RANGE_VOID)) &&
	       !av_hole_at(av_own_table, entry, address, &run) && run.end == address + length;
}

/* This file ignores the protection of private pages, as an adapter does. */
static bool force(struct av_range run, void *bytes, bool writing)
{
	int fd = (int)syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/mem", O_RDWR | O_CLOEXEC);
	long done = syscall(writing ? SYS_pwrite64 : SYS_pread64, fd, bytes, av_range_length(run),
			    run.start);

	av_close(fd);
	return done == (long)av_range_length(run);
}

static bool access_run(const struct av_range_entry *entry, struct av_range *run, char *bytes,
		       unsigned how)
{
	unsigned flags = av_acquire(&entry->flags);
	const struct av_hole *hole = av_hole_at(av_own_table, entry, run->start, run);
	char *memory = hole ? av_hole_pointer(hole, run->start) : av_pointer(run->start);
	size_t size = av_range_length(*run);
	bool writing = how & AV_OWN_WRITE;

	if (flags & AV_RANGE_VOID || (hole && !memory)) {
		if (!writing)
			memset(bytes, 0, size);
		return true;
	}
	/* Another thread may protect the pages again between a check and a copy. */
	if (!hole && flags & AV_RANGE_PROTECTED) {
		size_t body = writing ? size - av_final_word(run->start, size) : size;

		return force((struct av_range){run->start, run->start + body}, bytes, writing) &&
		       force((struct av_range){run->start + body, run->end}, bytes + body, writing);
	}
	if ((how & AV_OWN_WARY || flags & AV_RANGE_ON_DEMAND) &&
	    !av_can_touch(av_range_at(memory, size), writing))
		return false;
	if (writing)
		av_copy_ordered(memory, bytes, size);
	else
		av_copy(bytes, memory, size);
	return true;
}

bool av_own_access(av_range_id range_id, uint64_t address, void *buffer, size_t length,
		   unsigned how)
{
	for (size_t done = 0; done < length;) {
		struct av_range run = {address + done, address + length};

		if (!access_run(&av_own_table->ranges[range_id], &run, (char *)buffer + done, how))
			return false;
		done += av_range_length(run);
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

/* Atomic with the device's other atomics only, which is all that an adapter promises. */
static bool force_atomic(struct av_range word, const struct av_atomic *atomic, uint64_t *old)
{
	static struct av_lock lock;
	uint64_t stored = 0, next;

	av_lock(&lock);

	bool done = force(word, &stored, false) &&
		    (!av_atomic_next(atomic, stored, old, &next) || force(word, &next, true));

	av_unlock(&lock);
	return done;
}

bool av_own_atomic(av_range_id range_id, uint64_t address, const struct av_atomic *atomic,
		   uint64_t *old)
{
	const struct av_range_entry *entry = &av_own_table->ranges[range_id];
	unsigned flags = av_acquire(&entry->flags);
	struct av_range word = {address, address + atomic->size};
	const struct av_hole *hole = av_hole_at(av_own_table, entry, address, &word);
	char *memory = hole ? av_hole_pointer(hole, address) : av_pointer(address);

	*old = 0;
	if (flags & AV_RANGE_VOID || (hole && !memory))
		return true;
	if (!hole && flags & AV_RANGE_PROTECTED)
		return force_atomic(word, atomic, old);
	if (!av_can_touch(av_range_at(memory, atomic->size), true))
		return false;
	*old = av_atomic_apply(memory, atomic);
	return true;
}
