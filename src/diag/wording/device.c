/* The wording of the causes in causes/device.def that befall requests and receives. */
#include "diag/report.h"

const struct av_wording av_device_wording[] = {
	{AV_CAUSE_LKEY_UNKNOWN, "a request's lkey belongs to no region",
	 "lkey {key}, given for {length} bytes at {address}, belongs to no live region.",
	 "set sge.lkey to the lkey of the region that holds the buffer, and keep the region "
	 "until the request completes."},
	{AV_CAUSE_LKEY_DEVICE, "a request's lkey belongs to another device",
	 "lkey {key} was registered on {key_device}, but the QP is on {queue_device}.",
	 "register the buffer on each device that uses it, and post each device's own key."},
	{AV_CAUSE_LKEY_PD, "a request's lkey belongs to another PD",
	 "the region behind lkey {key} is in PD {key_pd}, but the QP is in PD {queue_pd}.",
	 "register the buffer in the QP's own PD. A QP made by rdma_create_qp without a PD is in"
	 " id->pd."},
	{AV_CAUSE_LKEY_ACCESS,
	 "a READ or an atomic puts its result in a region without LOCAL_WRITE",
	 "the result goes to {length} bytes at {address}, which needs {needed}, but the region "
	 "behind lkey {key} has the flags {granted}.",
	 "register the buffer with IBV_ACCESS_LOCAL_WRITE."},
	{AV_CAUSE_LKEY_RANGE, "a request's buffer leaves its region",
	 "{length} bytes at {address} are not inside the region behind lkey {key}, which is "
	 "{region_length} bytes at {region_start}.",
	 "keep sge.addr and sge.length inside the region, or use the lkey of the region that "
	 "holds them."},
	{AV_CAUSE_LKEY_UNMAPPED, "a request's buffer is in an on-demand region, but not mapped",
	 "{length} bytes at {address} are inside the on-demand region behind lkey {key}, but the"
	 " memory is not mapped with the needed permission.",
	 "keep the buffer mapped until the request completes."},
	{AV_CAUSE_LKEY_DMA, "a request's buffer is not mapped for DMA",
	 "no DMA mapping allows this use of {length} bytes at DMA address {address}. The mapping"
	 " there is {mapping_length} bytes at {mapping_start} and allows {granted}.",
	 "map the buffer in the right direction, use the address that the mapping returns, and "
	 "unmap it after the completion."},
	{AV_CAUSE_RKEY_UNKNOWN, "an rkey belongs to no region of the target",
	 "rkey {key}, given for {length} bytes at {address}, belongs to no live region or window"
	 " of {subject}.",
	 "send the target's mr->rkey to the requester unchanged, and keep the region while peers"
	 " may use it."},
	{AV_CAUSE_RKEY_DEVICE, "an rkey belongs to another device than the target QP",
	 "rkey {key} was registered on {key_device}, but {subject} is on {queue_device}.",
	 "in the target, register the buffer on each device, and advertise each device's own rkey."},
	{AV_CAUSE_RKEY_PD, "an rkey belongs to another PD than the target QP",
	 "the region behind rkey {key} is in PD {key_pd}, but {subject} is in PD {queue_pd}.",
	 "in the target, register the buffer in the PD of the QP that the requests arrive on."},
	{AV_CAUSE_RKEY_ACCESS, "the target's region does not allow the operation",
	 "the operation needs {needed}, but the region behind rkey {key} in {subject} has the "
	 "flags {granted}.",
	 "add IBV_ACCESS_{needed} where the target registers the region."},
	{AV_CAUSE_RKEY_RANGE, "a remote range leaves its region",
	 "{length} bytes at {address} are not inside the region behind rkey {key} in {subject}, "
	 "which is {region_length} bytes at {region_start}.",
	 "keep remote_addr and the length inside the region that the target registered."},
	{AV_CAUSE_RKEY_UNMAPPED, "a remote range is in an on-demand region, but not mapped",
	 "{length} bytes at {address} are inside the on-demand region behind rkey {key} in "
	 "{subject}, but the memory is not mapped with the needed permission.",
	 "in the target, keep the buffer mapped while peers may use it."},
	{AV_CAUSE_RKEY_DMA, "a remote range is not mapped for DMA",
	 "no DMA mapping in {subject} allows this use of {length} bytes at DMA address "
	 "{address}. The mapping there is {mapping_length} bytes at {mapping_start} and allows "
	 "{granted}.",
	 "in the target, map the buffer in the right direction and advertise the address that "
	 "the mapping returns."},
	{AV_CAUSE_RECV_KEY_UNKNOWN, "a receive's lkey belongs to no region",
	 "the receive that {subject} had posted names lkey {key} for {length} bytes at "
	 "{address}, which belongs to no live region.",
	 "in the receiver, set sge.lkey to the lkey of the buffer's region, and keep the region "
	 "while the receive is posted."},
	{AV_CAUSE_RECV_KEY_DEVICE, "a receive's lkey belongs to another device",
	 "{subject} is on {queue_device}, but its receive names lkey {key} of {key_device}.",
	 "in the receiver, register the buffer on the device of the QP."},
	{AV_CAUSE_RECV_KEY_PD, "a receive's lkey belongs to another PD",
	 "the receive that {subject} had posted names lkey {key} of PD {key_pd}, but its queue "
	 "is in PD {queue_pd}.",
	 "in the receiver, register the buffer in the PD of the QP, or of the SRQ if it has one."},
	{AV_CAUSE_RECV_KEY_ACCESS, "a receive's region lacks LOCAL_WRITE",
	 "the receive that {subject} had posted needs {needed}, but the region behind its lkey "
	 "{key} has the flags {granted}.",
	 "in the receiver, register the buffer with IBV_ACCESS_LOCAL_WRITE."},
	{AV_CAUSE_RECV_KEY_RANGE, "a receive's buffer leaves its region",
	 "the receive that {subject} had posted takes {length} bytes at {address}, but the "
	 "region behind its lkey {key} is {region_length} bytes at {region_start}.",
	 "in the receiver, keep sge.addr and sge.length inside the region."},
	{AV_CAUSE_RECV_KEY_UNMAPPED, "a receive's buffer is in an on-demand region, but not mapped",
	 "the receive that {subject} had posted takes {length} bytes at {address} in the "
	 "on-demand region behind lkey {key}, but the memory is not mapped writable.",
	 "in the receiver, keep the buffer mapped while the receive is posted."},
	{AV_CAUSE_RECV_KEY_DMA, "a receive's buffer is not mapped for DMA",
	 "the receive that {subject} had posted takes {length} bytes at DMA address {address}, "
	 "which no mapping lets the device write. The mapping there is {mapping_length} bytes at"
	 " {mapping_start} and allows {granted}.",
	 "in the receiver, map the buffer with DMA_FROM_DEVICE and keep it mapped while the "
	 "receive is posted."},
	{AV_CAUSE_LKEY_AS_RKEY, "an lkey is used as an rkey",
	 "{key} is the lkey of a region in {subject}; its rkey is {rkey}. That works only on "
	 "adapters that make the two equal.",
	 "have the target advertise mr->rkey."},
	{AV_CAUSE_WINDOW_QP, "a type 2 window is used through another QP",
	 "the window behind rkey {key} was bound on QP {bound_qp}, but the request arrived on QP"
	 " {qp}.",
	 "use a type 2 window only through the QP that bound it, or use a type 1 window."},
	{AV_CAUSE_BIND_PD, "a window, its region and the QP are in different PDs",
	 "the window with key {key} is in PD {window_pd}, the region in PD {region_pd} and the "
	 "QP in PD {queue_pd}.",
	 "make all three in one PD."},
	{AV_CAUSE_BIND_ACCESS, "a region does not allow a window to be bound",
	 "binding the window with key {key} needs {needed}, but the region behind key "
	 "{region_key} has the flags {granted}.",
	 "register the region with IBV_ACCESS_MW_BIND, and with IBV_ACCESS_LOCAL_WRITE for a "
	 "window that peers write to."},
	{AV_CAUSE_BIND_BOUND, "a type 2 window is bound twice",
	 "the type 2 window with key {key} is still bound.",
	 "invalidate it with IBV_WR_LOCAL_INV, or have the peer use IBV_WR_SEND_WITH_INV, before"
	 " binding it again."},
	{AV_CAUSE_BIND_EMPTY, "a type 2 window is bound to no bytes",
	 "the bind of the type 2 window with key {key} has length 0, which unbinds only type 1 "
	 "windows.",
	 "unbind a type 2 window with IBV_WR_LOCAL_INV."},
	{AV_CAUSE_BIND_GONE, "a bind names a window or a region that is gone",
	 "the window with key {key}, or the region with key {region_key}, no longer exists.",
	 "keep both until the bind completes."},
	{AV_CAUSE_INVALIDATE_KEY, "a key cannot be invalidated",
	 "key {key} is not that of a type 2 window bound on QP {qp}.",
	 "invalidate the key that the window was last bound with, once, on the QP that bound it."},
	{AV_CAUSE_REMOTE_INVALIDATE_KEY,
	 "a SEND with invalidate names a key that cannot be invalidated",
	 "key {key} is not that of a type 2 window bound on {subject}.",
	 "set invalidate_rkey to the key that the target last bound its window with, and "
	 "invalidate it once."},
	{AV_CAUSE_QP_ACCESS, "the target QP does not allow the operation",
	 "{subject} does not allow {needed}. Its qp_access_flags are {granted}.",
	 "add IBV_ACCESS_{needed} to qp_access_flags when the target moves its QP to INIT."},
	{AV_CAUSE_READ_DEPTH, "more READs or atomics are in flight than the target takes",
	 "{subject} has max_dest_rd_atomic {max_dest_rd_atomic}, and this request makes "
	 "{in_flight} in flight.",
	 "keep the requester's max_rd_atomic within the target's max_dest_rd_atomic. With "
	 "rdma_cm these are initiator_depth and responder_resources."},
	{AV_CAUSE_ATOMIC_ALIGNMENT, "an atomic's address is not aligned",
	 "remote address {address} is not a multiple of {size}.",
	 "align the word in the target to {size} bytes."},
	{AV_CAUSE_MTU_MISMATCH, "the two ends disagree on the path MTU",
	 "the requester's path_mtu is {our_mtu}, but that of {subject} is {their_mtu}, so the "
	 "packets of a message of {length} bytes have the wrong size.",
	 "give both ends the same path_mtu: the smaller active_mtu of the two ports."},
	{AV_CAUSE_XRC_SRQ, "an XRC request names no SRQ of the target's domain",
	 "{srq} is not the number of an SRQ in the XRC domain of {subject}.",
	 "set remote_srqn to what ibv_get_srq_num gives in the target."},
	{AV_CAUSE_RECV_TOO_SMALL, "a message is larger than the receive",
	 "the message has {length} bytes, but the next receive of {subject} holds {capacity}.",
	 "post receives as large as the largest message. They are used in order, whatever their "
	 "size."},
	{AV_CAUSE_UD_RECV_TOO_SMALL, "a UD receive has no room for the 40-byte header",
	 "a datagram takes 40 bytes for its GRH before the payload, even when it has none. This "
	 "one needs {length} bytes, but the receive of {subject} holds {capacity}.",
	 "make each UD receive 40 bytes larger than the payload, and read the payload from "
	 "offset 40."},
	{AV_CAUSE_NO_RECEIVE, "no receive was posted",
	 "{subject} had no receive posted when the message arrived.",
	 "post receives before the peer can send: before rdma_accept, rdma_connect or the move "
	 "to RTR, and again as they are used up."},
	{AV_CAUSE_NO_ROUTE, "nothing has the destination address",
	 "no port that can be reached from port {port} has LID {lid} or GID {gid}.",
	 "take dlid from the peer's ibv_query_port and dgid from its ibv_query_gid. To reach "
	 "another host, run with --net."},
	{AV_CAUSE_PORT_DOWN, "a port is down", "port {port} is down.",
	 "handle IBV_EVENT_PORT_ERR, and connect again after IBV_EVENT_PORT_ACTIVE."},
	{AV_CAUSE_LINK_DOWN, "a link was taken down", "`anyverbs link down` took port {port} down.",
	 "go on over another device, or connect again after `anyverbs link up`."},
	{AV_CAUSE_LINK_REMOVED, "the device at one end was removed",
	 "`anyverbs link remove` removed the device of port {port}.",
	 "go on over another device, or connect again after `anyverbs link restore`."},
	{AV_CAUSE_DEVICE_REMOVED, "the device was removed",
	 "`anyverbs link remove` removed {device}.",
	 "handle IBV_EVENT_DEVICE_FATAL by destroying all objects and closing the device. After "
	 "`anyverbs link restore`, list the devices and open it again."},
	{AV_CAUSE_HOST_CRASHED, "a host has crashed", "`anyverbs host crash` crashed host{host}.",
	 "go on without that host. `anyverbs host restore` boots it again."},
	{AV_CAUSE_HOST_ISOLATED, "a host is isolated",
	 "`anyverbs host isolate` cut host{host} off from the others.",
	 "go on without that host, or connect again after `anyverbs host restore`."},
	{AV_CAUSE_PEER_UNKNOWN, "the destination QP does not exist",
	 "no process on this fabric has QP {qp}.",
	 "send the peer's qp->qp_num unchanged, and run both programs in one fabric: with the "
	 "same --fabric, in one network namespace, and as one user or with the same --group."},
	{AV_CAUSE_PEER_EXITED, "the peer's process has ended",
	 "the process of {subject} has ended.",
	 "find out why the peer ended. If it had finished, have it wait for a last message from "
	 "this side."},
	{AV_CAUSE_PEER_DESTROYED, "the peer has destroyed its QP", "{subject} has been destroyed.",
	 "have the peer keep its QP until this side has finished, and exchange the number again "
	 "if it makes a new one."},
	{AV_CAUSE_PEER_STATE, "the peer's QP is not ready to receive",
	 "{subject} is in {state}, and answers only in RTR and RTS.",
	 "send only after the peer has said that its QP has reached RTR."},
	{AV_CAUSE_PEER_STOPPED, "the peer's process is stopped",
	 "the request needs the process of {subject}, which does not answer. It may be stopped, as"
	 " in a debugger.",
	 "let the peer continue. A reliable request waits for as long as that process lives."},
	{AV_CAUSE_PEER_TYPE, "the two QPs have different transports",
	 "this QP is {our_type}, but {subject} is {their_type}.",
	 "create both QPs with the same qp_type."},
	{AV_CAUSE_PEER_PORT, "the peer's QP is on another port",
	 "the address leads to port {addressed_port}, but {subject} is on port {their_port}.",
	 "have the peer advertise the LID or GID of the port that it gave as port_num."},
	{AV_CAUSE_PEER_ELSEWHERE, "the peer is connected to another QP",
	 "QP {our_qp} is connected to {subject}, but that is connected to QP {their_dest_qp}.",
	 "set each side's dest_qp_num to the other's qp_num, and exchange them again whenever a "
	 "QP is replaced."},
	{AV_CAUSE_PEER_RETURN_PATH, "the peer's answers go to another address",
	 "this QP is on port {our_port}, but the address in {subject} leads to port "
	 "{their_dest_port} (0 is no port of this host).",
	 "in the peer, set ah_attr to this side's LID or GID."},
	{AV_CAUSE_PSN_AHEAD, "the requester's PSN is ahead of the target's",
	 "the request has PSN {sq_psn}, but {subject} expects {rq_psn}.",
	 "set each side's rq_psn to the other side's sq_psn."},
	{AV_CAUSE_PSN_BEHIND, "the requester's PSN is behind the target's",
	 "the request has PSN {sq_psn}, but {subject} expects {rq_psn}, so it takes the request "
	 "for a duplicate and does not carry it out.",
	 "set each side's rq_psn to the other side's sq_psn."},
	{AV_CAUSE_QKEY_MISMATCH, "a datagram has the wrong Q_Key",
	 "the datagram has Q_Key {sent}, but {subject} has {expected}.",
	 "set wr.ud.remote_qkey to the qkey that the receiver gave its QP at INIT."},
	{AV_CAUSE_FLUSHED, "requests were flushed because their QP is in ERR",
	 "a QP in ERR completes all its work with IBV_WC_WR_FLUSH_ERR, without carrying it out.",
	 "mend the first failure on the QP; the flushes only follow from it. To use the QP "
	 "again, take it through RESET."},
	{AV_CAUSE_MESSAGE_TOO_LONG, "a message is longer than max_msg_sz",
	 "the message has {length} bytes, and the port's max_msg_sz is {limit}.",
	 "split it into requests of at most {limit} bytes."},
	{AV_CAUSE_DATAGRAM_TOO_LONG, "a datagram is longer than the MTU",
	 "the datagram has {length} bytes, and the port's MTU is {limit}.",
	 "keep each UD message within the port's active_mtu, or use a connected QP."},
	{AV_CAUSE_ATOMIC_LENGTH, "an atomic's result buffer has the wrong size",
	 "the result buffer has {length} bytes, and the operation gives {size}.",
	 "give an atomic one scatter entry of {size} bytes."},
	{AV_CAUSE_OPCODE_TRANSPORT, "the QP's transport lacks the operation",
	 "a {type} QP cannot do {opcode}.", "use an RC QP. UD only sends; UC sends and writes."},
	{AV_CAUSE_AH_PD, "an address handle belongs to another PD",
	 "the address handle is in PD {ah_pd}, but the QP is in PD {queue_pd}. A ConnectX lets that pass, but other adapters fail the request.",
	 "create the address handle in the QP's PD."},
	{AV_CAUSE_INJECTED_STATUS, "--fault failed a request", "--fault asked for {status} here.",
	 "none is needed; the program should now take its error path."},
	{AV_CAUSE_CQ_OVERRUN, "a CQ overflowed",
	 "CQ {cq} was made for {capacity} entries, and more arrived before they were polled. The"
	 " CQ is now unusable, and its QPs move to ERR.",
	 "make the CQ as large as all the send and receive queues that feed it, or poll it "
	 "before posting more."},
	{AV_CAUSE_INJECTED_BREAK, "--fault broke a connection",
	 "--fault asked for the QP to move to ERR here.",
	 "none is needed; the program should now take its error path."},
	{AV_NO_CAUSE, NULL, NULL, NULL},
};
