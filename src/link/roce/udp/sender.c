/* A few outboxes serve all threads, so that sending allocates nothing. */
#include "link/roce/udp/sender.h"

#include <errno.h>

#include "link/roce/udp/burst.h"
#include "link/roce/udp/complaints.h"
#include "link/roce/udp/impairment.h"

#define SENDERS 16

static struct sender {
	AV_OWN_LINE struct av_lock lock;
	struct av_send_socket
		*send_socket; /* NULL if the destination cannot be reached from its GID */
	const struct av_port *port;
	int error;
	struct av_outbox outbox;
} senders[SENDERS];

static void send_outbox(struct av_outbox *outbox)
{
	struct sender *sender = av_container(outbox, struct sender, outbox);
	const struct av_wire_faults *faults = av_wire_faults();
	int error = sender->error;

	if (unlikely(!av_port_is_up(sender->port)))
		return;
	if (sender->send_socket && unlikely(faults))
		error = av_send_impaired(faults, sender->send_socket, outbox->envelope,
					 outbox->frames, outbox->count);
	else if (sender->send_socket)
		error = av_send_burst(sender->send_socket, outbox->envelope, outbox->frames,
				      outbox->count);
	/* A full queue is congestion, which the transport sees for itself. */
	if (!error || error == EAGAIN || error == ENOBUFS || error == EINTR)
		return;
	sender->error = error;
	av_complaint_note(&outbox->envelope.dest, (struct av_complaint){error, false});
}

static struct sender *free_sender(void)
{
	static AV_THREAD_LOCAL unsigned favourite;

	for (unsigned tries = 1, round = 0; !av_trylock(&senders[favourite].lock); tries++) {
		favourite = (favourite + 1) % SENDERS;
		if (tries % SENDERS == 0)
			av_back_off(&round);
	}
	return &senders[favourite];
}

struct av_outbox *av_sender_open(const struct av_destination *destination)
{
	const union ibv_gid *source = &destination->source;
	bool one_family = av_gid_is_ipv4(source) == av_gid_is_ipv4(&destination->gid);
	struct sender *sender = free_sender();

	sender->port = destination->from;
	sender->send_socket = one_family ? av_send_socket(sender->port, source) : NULL;
	sender->error = !one_family ? EAFNOSUPPORT : sender->send_socket ? 0 : errno;
	sender->outbox.send = send_outbox;
	sender->outbox.envelope = (struct av_envelope){
		.source = *source,
		.dest = destination->gid,
		.source_port = sender->send_socket ? sender->send_socket->port : 0,
		.traffic_class = destination->traffic_class,
		.hop_limit = av_gid_is_multicast(&destination->gid)
				     ? AV_MAX(destination->hop_limit, 1)
				     : AV_DEFAULT_HOP_LIMIT};
	return &sender->outbox;
}

int av_sender_close(struct av_outbox *outbox)
{
	struct sender *sender = av_container(outbox, struct sender, outbox);
	int error;

	av_outbox_flush(outbox);
	error = sender->error;
	av_unlock(&sender->lock);
	return error;
}

void av_senders_wait(void)
{
	for (struct sender *sender = senders; sender < senders + SENDERS; sender++) {
		av_lock(&sender->lock);
		av_unlock(&sender->lock);
	}
}

void av_senders_forget(void)
{
	for (struct sender *sender = senders; sender < senders + SENDERS; sender++) {
		if (!av_load(&sender->lock.held))
			continue;
		av_outbox_clear(&sender->outbox);
		av_unlock(&sender->lock);
	}
	av_impairment_forget();
	av_send_sockets_forget();
	av_complaints_forget();
}
