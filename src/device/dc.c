/* Connecting a DCI to the target of each request. */
#include "device/dc.h"

#include "device/hooks.h"
#include "device/request.h"
#include "wire/gid.h"

static bool is_connected_to(const struct av_qp *qp, const struct av_dc_address *address)
{
	const struct av_route *ours = &qp->route, *wanted = &av_ah(address->ah)->route;

	return address->number == qp->attr.dest_qp_num && address->key == qp->dc_key &&
	       wanted->port == ours->port && wanted->dest_port == ours->dest_port &&
	       wanted->attr.dlid == ours->attr.dlid && wanted->attr.sl == ours->attr.sl &&
	       av_gid_equal(&wanted->attr.grh.dgid, &ours->attr.grh.dgid);
}

void av_dci_connect(struct av_qp *qp, const struct ibv_send_wr *wr)
{
	struct av_dc_address address = av_wr_dc_address(wr);
	const struct av_route *route = &av_ah(address.ah)->route;

	if (is_connected_to(qp, &address))
		return;
	if (route->dest_port != qp->route.dest_port)
		av_watch_rerouting(qp);
	qp->route = *route;
	qp->attr.ah_attr = route->attr;
	qp->attr.dest_qp_num = address.number;
	qp->dc_key = address.key;
	qp->link->retarget(qp);
}

bool av_dci_fast_path(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length)
{
	if (!av_opcode_in(wr->opcode, AV_SENDS | AV_WRITES | AV_FETCHES))
		return false;
	struct av_dc_address address = av_wr_dc_address(wr);

	return address.ah && is_connected_to(qp, &address) && qp->link->fast_path(qp, wr, length);
}
