/* Places a train straight from the socket's buffer, with one check of the key. */
#include "link/roce/rc/parts.h"
#include "memory/access/copy.h"

/* False, with nothing written, unless the whole range is one piece of plain memory. */
bool av_place_train(struct av_qp *qp, const struct ibv_send_wr *wr, const struct av_request *write,
		    uint32_t offset, const struct av_train *train, uint32_t count)
{
	uint32_t length = train->first.length, total = count * length;
	const uint8_t *from = train->first.payload;
	struct av_hazard *slot = av_hazard_slot();
	struct av_cause ignored;
	struct iovec to;

	av_hazard_enter_own(slot);
	bool plain = (wr ? av_wr_locate(qp, wr, offset, total, true, &to, &ignored)
			 : av_responder_locate(qp, write, offset, total, &to, &ignored)) &&
		     to.iov_base && to.iov_len == total;

	for (size_t i = 0; plain && i < count; i++)
		av_copy_ordered((uint8_t *)to.iov_base + i * length, from + i * train->stride,
				length);
	av_hazard_leave(slot);
	return plain;
}
