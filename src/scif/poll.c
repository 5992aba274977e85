/* scif_poll: poll(2), less what a socket reports after a hang-up and an endpoint does not. */
#include "os/clock.h"
#include "os/fork.h"
#include "scif/endpoint.h"
#include "scif/errors.h"

_Static_assert(sizeof(struct scif_pollepd) == sizeof(struct pollfd),
	       "the kernel reads one as the other");

#define LONGEST_TIMEOUT_MS (INT64_MAX / (int64_t)AV_MILLISECOND)

static void correct(struct scif_pollepd *polled)
{
	const struct endpoint *endpoint = endpoint_at(polled->epd);

	if (!endpoint || !endpoint->link || endpoint->generation != av_fork_generation)
		return;

	struct link *link = endpoint->link;

	link->hung_up = true;
	polled->revents &= ~POLLERR;
	if (!link->mine->queued)
		polled->revents &= ~(POLLIN | POLLRDNORM);
}

int scif_poll(struct scif_pollepd *epds, unsigned int nepds, long timeout_msecs)
{
	av_note_call_site();

	bool endless = timeout_msecs < 0 || timeout_msecs > LONGEST_TIMEOUT_MS;
	struct timespec timeout =
		av_timespec(endless ? 0 : (uint64_t)timeout_msecs * AV_MILLISECOND);
	int ready = ppoll((struct pollfd *)epds, nepds, endless ? NULL : &timeout, NULL);

	if (ready < 0 && errno == EFAULT)
		return result_of(refuse_argument(__func__, "writable", SCIF_BAD_MEMORY,
						 (uintptr_t)epds, nepds * sizeof(*epds),
						 (uintptr_t)epds));
	if (ready < 0 && errno == EINVAL)
		return result_of(refuse(__func__, SCIF_POLL_COUNT, nepds));
	for (unsigned i = 0; ready > 0 && i < nepds; i++) {
		if (!(epds[i].revents & POLLHUP))
			continue;
		pthread_mutex_lock(&endpoints_lock);
		correct(&epds[i]);
		pthread_mutex_unlock(&endpoints_lock);
	}
	return ready;
}
