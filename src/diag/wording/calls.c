/* The wording of the causes in causes/device.def that befall calls. */
#include "diag/report.h"

const struct av_wording av_call_wording[] = {
	{AV_CAUSE_SQ_FULL, "the send queue is full",
	 "all {capacity} slots of the send queue are taken. A slot returns only when a signalled"
	 " completion at or after it is polled: {unsignalled} requests follow the last signalled"
	 " one, and {unpolled} wait for a poll.",
	 "set IBV_SEND_SIGNALED on at least one request in every {capacity}, and poll the CQ "
	 "before posting more."},
	{AV_CAUSE_RQ_FULL, "the receive queue is full",
	 "all {capacity} slots of the receive queue are taken. A slot returns when its "
	 "completion is polled.",
	 "post a receive only for each one that has completed, or ask for a larger max_recv_wr."},
	{AV_CAUSE_SEND_SGES, "a request has too many scatter entries",
	 "num_sge is {count}, and the QP takes {limit}.",
	 "ask for a larger cap.max_send_sge when creating the QP."},
	{AV_CAUSE_RECV_SGES, "a receive has too many scatter entries",
	 "num_sge is {count}, and the queue takes {limit}.",
	 "ask for a larger max_recv_sge, or max_sge for an SRQ, when creating it."},
	{AV_CAUSE_INLINE_TOO_LONG, "inline data is longer than the QP takes",
	 "the inline data has {length} bytes, and the QP's max_inline_data is {limit}.",
	 "ask for a larger cap.max_inline_data, or leave out IBV_SEND_INLINE above the size that"
	 " was granted."},
	{AV_CAUSE_SEND_STATE, "a request was posted before the QP reached RTS",
	 "the QP is in {state}, and takes requests only from RTS on.",
	 "move the QP through INIT and RTR to RTS first. With rdma_cm, wait for "
	 "RDMA_CM_EVENT_ESTABLISHED."},
	{AV_CAUSE_RECV_STATE, "a receive was posted before the QP reached INIT",
	 "the QP is in {state}, and takes receives only from INIT on.",
	 "move the QP to INIT first."},
	{AV_CAUSE_NO_OWN_QUEUE, "the QP has no such queue",
	 "this {type} QP has no queue of its own for that: a QP on an SRQ has no receive queue, "
	 "and an XRC QP works in one direction.",
	 "post receives to the SRQ with ibv_post_srq_recv, and XRC requests to the XRC_SEND QP."},
	{AV_CAUSE_OPCODE_UNKNOWN, "a request has an unknown opcode",
	 "the device has no operation {opcode}.",
	 "zero the request, then set its opcode to one of IBV_WR_*."},
	{AV_CAUSE_TRANSITION, "a QP cannot move between those states",
	 "a QP cannot move from {from} to {to}.",
	 "go through RESET, INIT, RTR and RTS in that order. Any state leads to ERR and to "
	 "RESET."},
	{AV_CAUSE_MASK_MISSING, "a required attribute is not in the mask",
	 "moving a QP of type {type} from {from} to {to} also needs {missing}.",
	 "add {missing} to attr_mask, and set the matching fields."},
	{AV_CAUSE_MASK_EXTRA, "an attribute is not allowed in that transition",
	 "moving a QP of type {type} from {from} to {to} does not take {extra}.",
	 "remove {extra} from attr_mask, and set it in the transition that it belongs to."},
	{AV_CAUSE_ATTRIBUTE_RANGE, "a QP attribute is out of range",
	 "the value given for {attribute} is {value}, and its limit is {limit}.",
	 "zero the attributes before filling them in, and keep within what ibv_query_device and "
	 "ibv_query_port report."},
	{AV_CAUSE_GRH_REQUIRED, "a RoCE address has no GRH",
	 "ah_attr.is_global is 0, but port {port} is an Ethernet port, where only a GID can "
	 "address a peer.",
	 "set is_global to 1, and fill in grh.dgid, grh.sgid_index and grh.hop_limit."},
	{AV_CAUSE_ADDRESS_PORT, "an address leaves by another port than the QP's",
	 "ah_attr.port_num is {address_port}, but the QP is on port {qp_port}.",
	 "set ah_attr.port_num to the port_num that the QP was given at INIT."},
	{AV_CAUSE_NO_SUCH_PORT, "there is no such port",
	 "there is no port {port}. Ports count from 1, and the device has {count}.",
	 "set the port number, also in ah_attr.port_num."},
	{AV_CAUSE_NO_SUCH_GID, "there is no GID at that index",
	 "port {port} has no GID at index {index}. It has {count}, counted from 0.",
	 "choose an index that `ibv_devinfo -v` lists; indexes differ between machines."},
	{AV_CAUSE_ACCESS_NEEDS_LOCAL_WRITE, "remote write access was asked for without LOCAL_WRITE",
	 "the access flags are {flags}, but REMOTE_WRITE and REMOTE_ATOMIC each need LOCAL_WRITE"
	 " too.",
	 "add IBV_ACCESS_LOCAL_WRITE."},
	{AV_CAUSE_ACCESS_UNKNOWN, "the access flags have unknown bits",
	 "the access flags are {flags}, which has bits that the device does not know.",
	 "pass only IBV_ACCESS_* flags."},
	{AV_CAUSE_REGION_RANGE, "a region is empty or wraps round",
	 "{length} bytes at {address} are not a range that can be registered.",
	 "register at least one byte, and check that the length is not a negative number."},
	{AV_CAUSE_REGION_UNMAPPED, "a region covers memory that is not mapped",
	 "of the {length} bytes at {address}, nothing is mapped at {bad_address}.",
	 "pass the address and the size of the allocation itself, and register it before it is "
	 "freed."},
	{AV_CAUSE_REGION_READ_ONLY, "a region asks for more access than its mapping has",
	 "the access flags are {flags}, but the mapping at {bad_address} does not allow that. "
	 "LOCAL_WRITE needs writable memory, as does MW_BIND, and every region needs readable memory.",
	 "register read-only memory, such as a string constant, without the write flags, or map "
	 "it with PROT_WRITE."},
	{AV_CAUSE_NOT_MULTICAST, "a QP cannot join that group",
	 "joining needs a UD QP and a multicast address, but the QP is {type}, the GID is {gid} "
	 "and the LID is {lid}.",
	 "use a UD QP, a GID that begins with ff, and on InfiniBand a LID from 0xc000 to 0xfffe."},
	{AV_CAUSE_STILL_ATTACHED, "a QP is destroyed while it is in a multicast group",
	 "the QP is still attached to a multicast group.",
	 "call ibv_detach_mcast or rdma_leave_multicast for each of its groups first."},
	{AV_CAUSE_NOT_ATTACHED, "a QP leaves a group that it is not in",
	 "the QP is not attached to group {gid}.",
	 "detach once, with the GID and LID that were attached."},
	{AV_CAUSE_BAD_ARGUMENT, "an argument is not valid", "{subject} cannot be {value}.",
	 "zero each structure before filling it in, and see the call's manual page for the "
	 "values that it takes."},
	{AV_CAUSE_OVER_LIMIT, "a value is above the device's limit",
	 "{subject} is {value}, and the limit is {limit}.",
	 "keep within the limit; ibv_query_device reports most of them."},
	{AV_CAUSE_EXHAUSTED, "the device has run out of an object",
	 "there is no room for more ({subject}): the limit is {limit}, or memory ran out first.",
	 "destroy what is no longer used. `anyverbs ps` lists what the process holds."},
	{AV_CAUSE_IN_USE, "an object is destroyed while others depend on it",
	 "the {subject} is still in use; objects that depend on it: {users}.",
	 "destroy in the reverse order of creation: QPs, then SRQs, address handles, windows and"
	 " regions, then CQs, channels and PDs."},
	{AV_CAUSE_UNSUPPORTED, "the device lacks a feature",
	 "the device does not support {subject} ({value}).",
	 "check the device's capabilities first, and fall back. docs/compatibility.md lists what"
	 " is missing."},
	{AV_CAUSE_OTHER_DEVICE, "objects of two devices are used together",
	 "this {subject} was made on {object_device}, but the call is for {device}.",
	 "give each device its own PD, CQs, channels and regions."},
	{AV_CAUSE_INHERITED, "a forked child uses its parent's object",
	 "this {subject} was made before fork, and belongs to the parent.",
	 "make new objects in the child."},
	{AV_CAUSE_DEVICE_FATAL, "the device has failed",
	 "the device has had a fatal error, which --fault asked for.",
	 "handle IBV_EVENT_DEVICE_FATAL by destroying all objects and closing the device."},
	{AV_CAUSE_INJECTED_ERRNO, "--fault failed a call", "--fault asked for {error} here.",
	 "none is needed; the program should now take its error path."},
	{AV_CAUSE_UNACKNOWLEDGED, "a destroy waits for events to be acknowledged",
	 "{subject} waits until each event that was taken is acknowledged. Outstanding: "
	 "{events}.",
	 "acknowledge every event first, with ibv_ack_cq_events, ibv_ack_async_event or "
	 "rdma_ack_cm_event."},
	{AV_NO_CAUSE, NULL, NULL, NULL},
};
