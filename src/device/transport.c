/* One row for each type of QP. */
#include "device/transport.h"

#include "device/request.h"

const struct av_transport_type av_transport_types[] = {
	[IBV_QPT_RC] = {AV_KNOWN_OPS, IBV_QPT_RC, IBV_QP_QKEY, .reliable = true, .connected = true,
			.receives = true},
	[IBV_QPT_UC] = {AV_KNOWN_OPS & ~(AV_FETCHES | AV_OPCODE_BIT(IBV_WR_ATOMIC_WRITE)),
			IBV_QPT_UC, AV_ATTRS_RELIABILITY | IBV_QP_QKEY, .connected = true,
			.receives = true},
	[IBV_QPT_UD] = {AV_PLACEHOLDERS | (AV_SENDS & ~AV_OPCODE_BIT(IBV_WR_SEND_WITH_INV)),
			IBV_QPT_UD,
			AV_ATTRS_RELIABILITY | AV_ATTRS_PATH | AV_ATTRS_MIGRATION |
				IBV_QP_ACCESS_FLAGS,
			.receives = true},
	[IBV_QPT_XRC_SEND] = {AV_KNOWN_OPS, IBV_QPT_XRC_RECV, AV_ATTRS_RESPONDING | IBV_QP_QKEY,
			      .reliable = true, .connected = true, .names_srq = true},
	[IBV_QPT_XRC_RECV] = {0, IBV_QPT_XRC_SEND, AV_ATTRS_REQUESTING | IBV_QP_QKEY,
			      .reliable = true, .connected = true, .in_xrc_domain = true},
	[AV_QPT_DCI] = {AV_KNOWN_OPS, AV_QPT_DCT, .reliable = true, .connected = true,
			.dynamic = true},
	[AV_QPT_DCT] = {0, AV_QPT_DCI, .reliable = true, .connected = true, .receives = true,
			.dynamic = true},
};
