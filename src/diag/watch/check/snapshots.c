/* Copies of buffers that the program must leave alone, and the search for a change in them. */
#include <string.h>

#include "diag/watch/check/state.h"

/* Beyond this much in all, only the first bytes of each buffer are copied. */
#define BUDGET (256U << 20)
#define SHORT_SNAPSHOT 4096U

static size_t bytes_held;

struct av_buffer_snapshot *av_snapshots_take(uint64_t address, uint32_t length)
{
	if (!av_regions_may_read(address, length))
		return NULL;
	if (bytes_held + length > BUDGET)
		length = AV_MIN(length, SHORT_SNAPSHOT);

	struct av_buffer_snapshot *snapshot = av_check_allocate(sizeof(*snapshot) + length);

	if (!snapshot)
		return NULL;
	*snapshot = (struct av_buffer_snapshot){
		address, length, 1, .peers_may_write = av_regions_let_peers_write(address, length)};
	if (snapshot->peers_may_write)
		snapshot->peer_writes = av_sends_peer_writes();
	memcpy(snapshot->bytes, av_pointer(address), length);
	bytes_held += length;
	return snapshot;
}

void av_snapshots_put(struct av_buffer_snapshot **snapshot)
{
	if (*snapshot && !--(*snapshot)->users) {
		bytes_held -= (*snapshot)->length;
		av_check_release(*snapshot);
	}
	*snapshot = NULL;
}

bool av_snapshots_is_current(const struct av_buffer_snapshot *snapshot)
{
	return av_regions_may_read(snapshot->address, snapshot->length) &&
	       !memcmp(av_pointer(snapshot->address), snapshot->bytes, snapshot->length);
}

/* A message is placed before its receive completes, so a posted receive's bytes may change. */
bool av_snapshots_find_change(const struct av_buffer_snapshot *snapshot, struct av_change *change)
{
	const unsigned char *now = av_pointer(snapshot->address);

	if (!av_regions_may_read(snapshot->address, snapshot->length) ||
	    likely(!memcmp(now, snapshot->bytes, snapshot->length)))
		return false;

	bool by_program =
		!snapshot->peers_may_write || snapshot->peer_writes == av_sends_peer_writes();

	for (uint64_t i = 0; i < snapshot->length; i++) {
		*change = (struct av_change){snapshot->address + i, i, snapshot->bytes[i], now[i],
					     by_program};
		if (change->before == change->after)
			continue;

		uint64_t receive_end = av_receives_end_of(change->address);

		if (!receive_end)
			return true;
		i = receive_end - snapshot->address - 1;
	}
	return false;
}

void av_snapshots_forget(void)
{
	bytes_held = 0;
}
