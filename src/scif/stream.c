/* The byte stream: a ring for each direction, with one writer and one reader. */
#include <string.h>

#include "os/summary.h"
#include "scif/endpoint.h"
#include "scif/errors.h"
#include "scif/readiness.h"

static uint32_t queued_in(const struct side *side)
{
	uint32_t queued = atomic_load(&side->queued);

	return AV_MIN(queued, RING_CAPACITY);
}

static bool has_room(const struct link *link, uint32_t unused AV_UNUSED)
{
	return queued_in(link->theirs) < RING_CAPACITY;
}

static bool has_bytes(const struct link *link, uint32_t unused AV_UNUSED)
{
	return queued_in(link->mine);
}

static uint32_t put_bytes(struct link *link, char *bytes, uint32_t wanted)
{
	uint32_t room = RING_CAPACITY - queued_in(link->theirs);
	uint32_t count = AV_MIN(wanted, room);
	uint32_t first = AV_MIN(count, RING_BYTES - link->write_at);

	memcpy(link->theirs->ring + link->write_at, bytes, first);
	memcpy(link->theirs->ring, bytes + first, count - first);
	link->write_at = (link->write_at + count) % RING_BYTES;

	uint32_t before = atomic_fetch_add(&link->theirs->queued, count);

	tokens_after_send(link, before, before + count);
	return count;
}

static uint32_t take_bytes(struct link *link, char *bytes, uint32_t wanted)
{
	uint32_t queued = queued_in(link->mine);
	uint32_t count = AV_MIN(wanted, queued);
	uint32_t first = AV_MIN(count, RING_BYTES - link->read_at);

	memcpy(bytes, link->mine->ring + link->read_at, first);
	memcpy(bytes + first, link->mine->ring, count - first);
	link->read_at = (link->read_at + count) % RING_BYTES;

	uint32_t before = atomic_fetch_sub(&link->mine->queued, count);

	tokens_after_receive(link, before, before - count);
	return count;
}

struct direction {
	const char *call;
	bool receives;
	bool (*ready)(const struct link *link, uint32_t unused);
	uint32_t (*move)(struct link *link, char *bytes, uint32_t wanted);
};

static int move_bytes(const struct direction *way, struct link *link, char *bytes, uint32_t length,
		      bool blocking, uint32_t *done)
{
	while (*done < length) {
		/* In this order, so that what was sent before a close is still read. */
		bool broken = link_is_broken(link);
		bool ready = way->ready(link, 0);

		if (broken && !(ready && way->receives))
			return ECONNRESET;
		if (ready) {
			if (!*done && check_buffer(way->call, bytes, length, way->receives))
				return EFAULT;
			*done += way->move(link, bytes + *done, length - *done);
			ring_bell(link->theirs);
		} else if (blocking && !link_await(link, way->ready, 0)) {
			return EINTR;
		}
		if (!blocking)
			break;
	}
	return 0;
}

static int stream(const struct direction *way, scif_epd_t epd, void *bytes, int length, int flags)
{
	bool blocking = flags & SCIF_SEND_BLOCK;
	struct link *link;
	uint32_t done = 0;

	if (length < 0)
		return result_of(
			refuse_argument(way->call, "len", SCIF_NEGATIVE, (uint64_t)length));
	if (flags && !blocking)
		return result_of(refuse(way->call, SCIF_FLAGS, (unsigned)flags, SCIF_SEND_BLOCK));

	int error = length ? find_link(way->call, epd, CONFIRMED, &link)
			   : check_endpoint(way->call, epd);

	if (error || !length)
		return result_of(error);

	pthread_mutex_t *turn = way->receives ? &link->receiving : &link->sending;

	if (!(blocking ? pthread_mutex_lock(turn) : pthread_mutex_trylock(turn))) {
		error = move_bytes(way, link, bytes, (uint32_t)length, blocking, &done);
		if (way->receives && !done)
			tokens_after_receive(link, 0, 0);
		pthread_mutex_unlock(turn);
	}
	if (error == ECONNRESET && !done)
		error = (way->receives ? link_note_reset : link_report_reset)(link, way->call);
	av_sum(way->receives ? AV_SUM_RECEIVES : AV_SUM_REQUESTS, done > 0);
	av_sum(way->receives ? AV_SUM_RECEIVED_BYTES : AV_SUM_REQUEST_BYTES, done);
	link_put(link);
	return done ? (int)done : result_of(error);
}

int scif_send(scif_epd_t epd, void *msg, int len, int flags)
{
	static const struct direction out = {"scif_send", false, has_room, put_bytes};

	av_note_call_site();
	return stream(&out, epd, msg, len, flags);
}

int scif_recv(scif_epd_t epd, void *msg, int len, int flags)
{
	static const struct direction in = {"scif_recv", true, has_bytes, take_bytes};

	av_note_call_site();
	return stream(&in, epd, msg, len, flags);
}
