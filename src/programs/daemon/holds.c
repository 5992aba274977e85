/*
 * Holds keep the daemon running for programs that have not opened the device yet. A hold is a memfd
 * that the program has mapped. The mapping passes to forked children, survives the closing of
 * descriptors, and ends at exec or exit. The kernel refuses F_SEAL_WRITE for as long as it exists.
 */
#include <errno.h>
#include <fcntl.h>

#include "programs/daemon/daemon.h"

/* When there is no room, the oldest stay: they belong to the programs that run longest. */
#define MAX_HOLDS 256

static int holds[MAX_HOLDS];
static unsigned hold_count;

bool holds_remain(void)
{
	unsigned kept = 0;

	for (unsigned i = 0; i < hold_count; i++) {
		if (fcntl(holds[i], F_ADD_SEALS, F_SEAL_WRITE) && errno == EBUSY)
			holds[kept++] = holds[i];
		else
			close(holds[i]);
	}
	hold_count = kept;
	return hold_count;
}

void holds_add(int fd)
{
	if (hold_count == MAX_HOLDS)
		holds_remain();
	if (hold_count == MAX_HOLDS)
		close(holds[--hold_count]);
	holds[hold_count++] = fd;
}
