/*
 * A WRITE's first packet is longer than the rest, and GSO takes only equal packets, so each message
 * costs two trips through the network stack. In a stream we therefore send each packet as a WRITE
 * of its own. Any responder takes those, and they have the same effect, unless the range is
 * refused: a whole WRITE then writes nothing. So only ranges that the peer has accepted are sliced.
 */
#include "link/roce/rc/parts.h"

static struct av_rc_range range_of(const struct av_wqe *wqe)
{
	return (struct av_rc_range){wqe->wr.wr.rdma.remote_addr,
				    wqe->wr.wr.rdma.remote_addr + wqe->length};
}

/* A key's range has no holes, so it also covers what lies between two WRITEs. */
void av_note_written(struct av_requester *requester, const struct av_wqe *wqe)
{
	struct av_rc_range range = range_of(wqe), *written = &requester->written;

	if (wqe->wr.opcode != IBV_WR_RDMA_WRITE || !wqe->length)
		return;
	if (written->start == written->end || requester->written_key != wqe->wr.wr.rdma.rkey)
		*written = range;
	written->start = AV_MIN(written->start, range.start);
	written->end = AV_MAX(written->end, range.end);
	requester->written_key = wqe->wr.wr.rdma.rkey;
}

bool av_may_slice(const struct av_flow *flow, const struct av_wqe *wqe)
{
	const struct av_requester *requester = &flow->requester;
	struct av_rc_range written = requester->written;
	/* A QP that has waited for a turn is part of its host's stream. */
	bool in_stream = requester->oldest != requester->frontier || flow->share.waiting;
	bool final_word_in_one_packet = (wqe->length - 1) % flow->mtu + 1 >= sizeof(uint64_t);

	return flow->transport == AV_RC && wqe->wr.opcode == IBV_WR_RDMA_WRITE &&
	       wqe->length > flow->mtu && in_stream && final_word_in_one_packet &&
	       wqe->wr.wr.rdma.rkey == requester->written_key &&
	       av_within(range_of(wqe).start, wqe->length, written.start,
			 written.end - written.start);
}
