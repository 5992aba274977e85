/*
 * Migration and checkpointing send pages while other threads write to them, and send again those
 * that have changed. So such a change is a bug only if its page does not go to the same place
 * again.
 */
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "diag/watch/check/state.h"
#include "os/thread.h"

#define SMALLEST_PAGE 4096

static bool is_write_of_pages(const struct av_checked_request *request)
{
	const struct av_checked_buffer *buffer = request->buffers;

	return request->opcode == IBV_WR_RDMA_WRITE && request->buffer_count == 1 &&
	       buffer->address && !((buffer->address | buffer->length) % SMALLEST_PAGE);
}

/* The directory has a link for each thread, and two more. Without /proc there may be others. */
static bool has_other_threads(void)
{
	struct stat status;

	return syscall(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &status, 0) ||
	       status.st_nlink > 3 + av_own_threads();
}

bool av_live_copy_covers(const struct av_live_copy *copy, const struct av_checked_request *request)
{
	return copy->proven && is_write_of_pages(request);
}

bool av_live_copy_defers(struct av_live_copy *copy, const struct av_checked_request *request,
			 uint64_t changed, struct av_finding *finding)
{
	if (!is_write_of_pages(request))
		return false;
	if (!copy->proven && !copy->doubt.cause.code) {
		if (!has_other_threads())
			return false;
		copy->doubt = *finding;
		copy->changed = changed;
		copy->destination = request->remote + (changed - request->buffers->address);
	}
	*finding = (struct av_finding){0};
	return true;
}

void av_live_copy_sending(struct av_live_copy *copy, const struct av_checked_request *request,
			  struct av_finding *finding)
{
	for (unsigned i = 0; unlikely(copy->doubt.cause.code) && i < request->buffer_count; i++) {
		uint64_t offset = copy->changed - request->buffers[i].address;

		if (!request->buffers[i].address || offset >= request->buffers[i].length)
			continue;
		copy->proven =
			is_write_of_pages(request) && request->remote + offset == copy->destination;
		if (copy->proven)
			copy->doubt.cause.code = AV_NO_CAUSE;
		av_live_copy_end(copy, finding);
	}
}

void av_live_copy_end(struct av_live_copy *copy, struct av_finding *finding)
{
	if (copy->doubt.cause.code && !finding->is_bug) {
		*finding = copy->doubt;
		copy->doubt.cause.code = AV_NO_CAUSE;
	}
}
