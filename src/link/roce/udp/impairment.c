/* The fate of a process's nth packet depends on the seed and n alone. */
#include "link/roce/udp/impairment.h"

#include <stdlib.h>

#include "link/roce/udp/burst.h"
#include "os/clock.h"
#include "os/lock.h"
#include "os/scratch.h"

/* A packet is held back until the next one has left, or for this long. */
#define LONGEST_DELAY AV_MILLISECOND

struct datagram {
	struct av_send_socket *send_socket;
	struct av_envelope envelope;
	size_t length;
	uint8_t bytes[AV_MAX_PACKET];
};

static struct impairment {
	struct av_lock lock;
	bool seeded;
	struct drand48_data dice;
	struct av_timer timer;
	struct datagram held; /* if it has a send socket */
} impairment;

static double roll(void)
{
	double value;

	drand48_r(&impairment.dice, &value);
	return value;
}

static int send_datagram(const struct datagram *datagram)
{
	return av_send_sealed(datagram->send_socket, &datagram->envelope, datagram->bytes,
			      datagram->length);
}

static void release_held(void)
{
	if (impairment.held.send_socket)
		send_datagram(&impairment.held);
	impairment.held.send_socket = NULL;
}

static void end_delay(struct av_timer *timer AV_UNUSED)
{
	av_lock(&impairment.lock);
	release_held();
	av_unlock(&impairment.lock);
}

static int impair(const struct av_wire_faults *faults, struct datagram *datagram)
{
	bool lost = roll() < faults->loss;
	bool repeated = roll() < faults->duplicate;
	bool delayed = roll() < faults->reorder;
	bool damaged = roll() < faults->corrupt;
	size_t bit = (size_t)(roll() * 8 * (double)datagram->length);
	int error;

	if (lost)
		return 0;
	if (damaged)
		datagram->bytes[bit / 8] ^= 1U << bit % 8;
	if (repeated)
		send_datagram(datagram);
	if (delayed && !impairment.held.send_socket) {
		impairment.held = *datagram;
		av_timer_arm(&impairment.timer, av_now() + LONGEST_DELAY);
		return 0;
	}
	error = send_datagram(datagram);
	release_held();
	return error;
}

int av_send_impaired(const struct av_wire_faults *faults, struct av_send_socket *send_socket,
		     struct av_envelope envelope, const struct av_frame *frames, unsigned count)
{
	AV_SCRATCH(struct datagram, datagram, 1);
	int error = 0;

	datagram->send_socket = send_socket;
	datagram->envelope = envelope;
	av_lock(&impairment.lock);
	if (!impairment.seeded) {
		srand48_r((long)(faults->seed ^ faults->seed >> 32), &impairment.dice);
		impairment.timer.expired = end_delay;
		impairment.seeded = true;
	}
	for (unsigned i = 0; i < count; i++) {
		datagram->length = av_frame_flatten(&frames[i], datagram->bytes);
		av_icrc_seal(&envelope, datagram->bytes, datagram->length);
		error = impair(faults, datagram) ?: error;
	}
	av_unlock(&impairment.lock);
	return error;
}

void av_impairment_forget(void)
{
	impairment = (struct impairment){0};
}
