/* The wording of the causes in causes/roce.def. */
#include "diag/report.h"

#define ASK_THE_PEER " If the peer runs anyverbs, its stderr names the exact cause."

const struct av_wording av_roce_wording[] = {
	{AV_CAUSE_WIRE_ORDER, "a packet does not fit the message in progress",
	 "QP {qp} got opcode {opcode} with PSN {psn}, which cannot follow the packet before it.",
	 "check that only one QP sends to this one, and that both were reset together."},
	{AV_CAUSE_WIRE_PACKET_SIZE, "the two ends cut messages at different sizes",
	 "QP {qp} has path_mtu {mtu}, but got a packet with {length} bytes of payload.",
	 "give both QPs the same path_mtu: the smaller of the two ports' active_mtu."},
	{AV_CAUSE_WIRE_LENGTH, "a message's packets do not add up to its length",
	 "QP {qp} got a message of {length} bytes so far, where {limit} were announced or allowed.",
	 "give both QPs the same path_mtu, and keep messages within the port's max_msg_sz."},
	{AV_CAUSE_WIRE_GAP, "a packet of a UC message was lost",
	 "QP {qp} expected PSN {expected} and got {psn}. UC does not resend, so the message is gone.",
	 "use RC, send more slowly, or raise net.core.rmem_max on this host."},
	{AV_CAUSE_WIRE_ACCESS, "another host refused a key or a range",
	 "QP {qp} answered that rkey {key} does not allow this operation on {length} bytes at "
	 "{address}.",
	 "check the rkey, the range and the region's access flags." ASK_THE_PEER},
	{AV_CAUSE_WIRE_INVALID, "another host refused a request as invalid",
	 "QP {qp} answered that this request of {length} bytes, cut at {mtu}, is invalid.",
	 "check its qp_access_flags, max_dest_rd_atomic and path_mtu, the size of its receive, and "
	 "an atomic's alignment." ASK_THE_PEER},
	{AV_CAUSE_WIRE_OPERATION, "another host could not carry out a request",
	 "QP {qp} answered that it failed by itself, most often for a bad lkey in its receive.",
	 "look at the peer's error completion." ASK_THE_PEER},
	{AV_CAUSE_WIRE_NO_RECEIVE, "another host has no receive posted",
	 "QP {qp} answered that it has no receive. rnr_retry is {rnr_retry}, and its min_rnr_timer "
	 "is {min_rnr_timer}.",
	 "post the peer's receives before it tells us to send, or raise rnr_retry (7 never gives up)."},
	{AV_CAUSE_WIRE_BAD_RESPONSE, "an answer does not fit its request",
	 "QP {qp} answered with opcode {opcode}, syndrome {syndrome} and {length} bytes, which is "
	 "not what the request calls for.",
	 "give both QPs the same path_mtu."},
	{AV_CAUSE_WIRE_LOSS, "a packet was lost, and the QP allows no retry",
	 "PSN {psn} or its answer was lost on the way to or from QP {qp}, and retry_cnt is 0.",
	 "raise retry_cnt: an IP network may drop packets."},
	{AV_CAUSE_WIRE_SILENCE, "nothing has ever answered from another host",
	 "no packet has come from QP {qp}, and the network has reported no error.",
	 "check that the peer's QP exists and has reached RTR, that its dgid and dest_qp_num lead "
	 "back here, and that both hosts' firewalls and the peer's --allow let UDP port 4791 in."},
	{AV_CAUSE_WIRE_PEER_LOST, "another host has stopped answering",
	 "QP {qp} answered earlier, and no longer does.",
	 "check whether the peer has exited, is stopped, or has destroyed or failed its QP, and "
	 "whether the network is up. If only long messages fail, a hop has too small an MTU."},
	{AV_CAUSE_WIRE_GID, "the source GID cannot reach the destination",
	 "GID {sgid_index} of this port is not an address that can send to the dgid of QP {qp}.",
	 "set sgid_index to a GID of the same kind as the peer's; the IPv4 address has index 1, or 3 under --as mlx5. "
	 "`ibv_devinfo -v` lists them."},
	{AV_CAUSE_GID_GONE, "the address at that GID index has gone",
	 "index {index} of port {port} is empty, because the interface has lost that address.",
	 "read the GID table again after IBV_EVENT_GID_CHANGE; an address that comes back may get "
	 "another index."},
	{AV_CAUSE_WIRE_GID_GONE, "the interface has lost the source address",
	 "packets for QP {qp} cannot leave, because the address that was GID {sgid_index} has gone.",
	 "handle IBV_EVENT_GID_CHANGE: read the GID table again, and connect from an address that is "
	 "in it."},
	{AV_CAUSE_WIRE_LINK_LOCAL, "a link-local GID cannot reach a peer beyond the link",
	 "the path to QP {qp} has a link-local GID (fe80::), which no router forwards, and no host on "
	 "this link answers to the dgid. sgid_index is {sgid_index}; a routable address "
	 "has index {routable_index}.",
	 "at both ends, set sgid_index to the GID of the IPv4 address or of a global IPv6 one, and "
	 "exchange those GIDs. `ibv_devinfo -v` lists them."},
	{AV_CAUSE_WIRE_UNREACHABLE, "the network cannot reach the peer's host",
	 "packets for QP {qp} do not arrive: {error}.",
	 "check the dgid, and that `ping` reaches it through the interface of --net."},
	{AV_CAUSE_WIRE_REFUSED, "the peer's host has UDP port 4791 closed",
	 "the host of QP {qp} answered by ICMP that nothing receives on UDP port 4791.",
	 "check that the peer still runs, under `anyverbs run --net IFACE` or on a RoCEv2 device, "
	 "and that no firewall rejects the port."},
	{AV_CAUSE_WIRE_FIREWALL, "a firewall stops the packets",
	 "a firewall on this host or on the way has refused the packets for QP {qp}.",
	 "allow UDP to port 4791 in both directions; see docs/networking.md."},
	{AV_CAUSE_WIRE_MTU, "the packets are too long for the route",
	 "with path_mtu {mtu}, packets for QP {qp} take up to {needed} bytes, but the route carries "
	 "{route_mtu}, and RoCE does not fragment.",
	 "lower path_mtu at both ends, or raise the MTU of every hop."},
	{AV_CAUSE_WIRE_NOT_ALLOWED, "--allow leaves the peer out",
	 "the address of QP {qp} is outside --allow, so its answers are dropped.",
	 "add the peer's address to --allow."},
	{AV_CAUSE_WIRE_ADDRESSES, "the two ends disagree about their addresses",
	 "packets for this QP have arrived, but not from the dgid of QP {qp} to GID {sgid_index}, "
	 "so they were dropped.",
	 "make each end's dgid the GID that the other end's sgid_index names."},
	{AV_NO_CAUSE, NULL, NULL, NULL},
};
