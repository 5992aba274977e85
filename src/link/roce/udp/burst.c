/* One sendmmsg for a burst. In it, each run of equal frames is one message that GSO cuts up. */
#include "link/roce/udp/burst.h"

#include <errno.h>
#include <netinet/udp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "diag/capture.h"
#include "link/roce/udp/udp.h"
#include "os/descriptor.h"
#include "os/scratch.h"

#define PIECES_PER_FRAME 3
#define MESSAGES_PER_CALL 64
#define PIECES_PER_CALL 384

struct control {
	_Alignas(struct cmsghdr) char bytes[3 * CMSG_SPACE(sizeof(int))];
};

struct burst {
	const struct av_envelope *envelope;
	union av_address dest;
	socklen_t dest_length;
	unsigned count, piece_count;
	struct mmsghdr messages[MESSAGES_PER_CALL];
	struct control controls[MESSAGES_PER_CALL];
	struct iovec pieces[PIECES_PER_CALL];
};
_Static_assert(sizeof(struct burst) <= AV_POOLED_SCRATCH_BYTES, "each send would call mmap");

static void begin_burst(struct burst *burst, unsigned ifindex, const struct av_envelope *envelope)
{
	burst->envelope = envelope;
	burst->dest_length = av_address_of(&envelope->dest, AV_ROCE_PORT, ifindex, &burst->dest);
	burst->count = burst->piece_count = 0;
}

static void add_control(struct msghdr *message, int level, int type, const void *value, size_t size)
{
	struct cmsghdr *item = (void *)((char *)message->msg_control + message->msg_controllen);

	memset(item, 0, CMSG_SPACE(size));
	item->cmsg_len = CMSG_LEN(size);
	item->cmsg_level = level;
	item->cmsg_type = type;
	memcpy(CMSG_DATA(item), value, size);
	message->msg_controllen += CMSG_SPACE(size);
}

static struct msghdr *begin_message(struct burst *burst)
{
	const struct av_envelope *envelope = burst->envelope;
	struct msghdr *message = &burst->messages[burst->count].msg_hdr;
	bool ipv4 = burst->dest.any.sa_family == AF_INET;
	int level = ipv4 ? IPPROTO_IP : IPPROTO_IPV6;

	*message = (struct msghdr){.msg_name = &burst->dest,
				   .msg_namelen = burst->dest_length,
				   .msg_iov = &burst->pieces[burst->piece_count],
				   .msg_control = &burst->controls[burst->count++]};
	if (envelope->traffic_class != AV_USUAL_TRAFFIC_CLASS)
		add_control(message, level, ipv4 ? IP_TOS : IPV6_TCLASS,
			    &(int){envelope->traffic_class}, sizeof(int));
	/* As in Linux, the route decides the hop limit of a unicast packet. */
	if (av_gid_is_multicast(&envelope->dest))
		add_control(message, level, ipv4 ? IP_TTL : IPV6_HOPLIMIT,
			    &(int){envelope->hop_limit}, sizeof(int));
	return message;
}

static void add_piece(struct burst *burst, struct msghdr *message, const void *bytes, size_t length)
{
	struct iovec *last =
		message->msg_iovlen ? &message->msg_iov[message->msg_iovlen - 1] : NULL;

	if (last && (char *)last->iov_base + last->iov_len == bytes) {
		last->iov_len += length;
	} else if (length) {
		burst->pieces[burst->piece_count++] = (struct iovec){(void *)bytes, length};
		message->msg_iovlen++;
	}
}

static unsigned run_length(const struct av_frame *frames, unsigned count)
{
	unsigned run = 1;

	while (run < count && !frames[run].starts_run)
		run++;
	return run;
}

static void add_run(struct burst *burst, const struct av_frame *frames, unsigned count)
{
	struct msghdr *message = begin_message(burst);
	struct av_envelope envelope = *burst->envelope;
	uint32_t length = av_frame_length(frames), seed = av_icrc_seed(&envelope, length);

	if (count > 1)
		add_control(message, IPPROTO_UDP, UDP_SEGMENT, &(uint16_t){length},
			    sizeof(uint16_t));
	for (envelope.id = 0; envelope.id < count; envelope.id++) {
		const struct av_frame *frame = &frames[envelope.id];
		struct iovec pieces[PIECES_PER_FRAME] = {
			{frame->head, frame->head_length},
			{(void *)frame->lent, frame->lent_length},
			{frame->head + frame->head_length, frame->tail_length}};

		if (av_frame_length(frame) != length)
			seed = av_icrc_seed(&envelope, av_frame_length(frame));
		av_frame_seal(frame, &envelope, seed);
		for (unsigned i = 0; i < PIECES_PER_FRAME; i++)
			add_piece(burst, message, pieces[i].iov_base, pieces[i].iov_len);
		if (unlikely(av_capturing()))
			av_capture_packet(&envelope, pieces, PIECES_PER_FRAME);
	}
}

/* Gives how many messages left before the first that could not, and why. */
static int transmit(struct av_send_socket *send_socket, struct burst *burst, unsigned *sent)
{
	bool doubted = false;

	*sent = 0;
	if (!av_descriptor_is_trusted(send_socket->watcher.fd, AV_FD_SOCKET,
				      &send_socket->trusted_until))
		return EBADF;
	while (*sent < burst->count) {
		long count = syscall(SYS_sendmmsg, send_socket->watcher.fd, burst->messages + *sent,
				     burst->count - *sent, 0);

		/* The first error may be ICMP's about an earlier packet, to any address. */
		if (count < 0 && (doubted || errno == EAGAIN))
			return errno;
		doubted = count < 0;
		*sent += AV_MAX(count, 0);
	}
	return 0;
}

/* Gives how many frames left. */
static int send_frames(struct av_send_socket *send_socket, const struct av_envelope *envelope,
		       const struct av_frame *frames, unsigned count, bool in_runs, unsigned *sent)
{
	uint16_t starts[MESSAGES_PER_CALL + 1];
	AV_SCRATCH(struct burst, burst, 1);
	int error = 0;

	for (*sent = 0; !error && *sent < count;) {
		unsigned at = *sent, run, messages;

		begin_burst(burst, send_socket->ifindex, envelope);
		for (; at < count && burst->count < MESSAGES_PER_CALL; at += run) {
			run = in_runs ? run_length(frames + at, count - at) : 1;
			if (burst->piece_count + PIECES_PER_FRAME * run > PIECES_PER_CALL)
				break;
			starts[burst->count] = (uint16_t)at;
			add_run(burst, frames + at, run);
		}
		starts[burst->count] = (uint16_t)at;
		error = transmit(send_socket, burst, &messages);
		*sent = starts[messages];
	}
	return error;
}

int av_send_burst(struct av_send_socket *send_socket, struct av_envelope envelope,
		  const struct av_frame *frames, unsigned count)
{
	bool in_runs = av_load(&send_socket->segments);
	unsigned sent;
	int error = send_frames(send_socket, &envelope, frames, count, in_runs, &sent);

	/* GSO is refused on a device without checksum offload, and for a run above the MTU. */
	if (!in_runs || (error != EIO && error != EINVAL))
		return error;
	error = send_frames(send_socket, &envelope, frames + sent, count - sent, false, &sent);
	if (!error)
		av_store(&send_socket->segments, false);
	return error;
}

int av_send_sealed(struct av_send_socket *send_socket, const struct av_envelope *envelope,
		   const uint8_t *bytes, size_t length)
{
	AV_SCRATCH(struct burst, burst, 1);
	unsigned sent;

	begin_burst(burst, send_socket->ifindex, envelope);
	add_piece(burst, begin_message(burst), bytes, length);
	av_capture_packet(envelope, burst->pieces, 1);
	return transmit(send_socket, burst, &sent);
}
