/* The wording of the causes in cause/check.def. */
#include "diag/report.h"

const struct av_wording av_check_wording[] = {
	{AV_CAUSE_BUFFER_CHANGED, "a send buffer changed before its completion was polled",
	 "the byte at {address}, offset {offset} of {length}, changed from {before} to {after}. "
	 "An adapter may read the buffer at any time until the completion.",
	 "leave the buffer alone until the completion of this request, or of a later one on the "
	 "QP, has been polled. IBV_SEND_INLINE copies small messages at once."},
	{AV_CAUSE_READ_OVERTAKEN,
	 "a request writes remote bytes that an earlier READ may not have read",
	 "it changes {length} bytes at the remote address {address}, and an earlier "
	 "{other_opcode} (wr_id {other_wr_id}) of the same bytes is still outstanding. An adapter "
	 "may carry out the READ last, so that it returns the new bytes.",
	 "add IBV_SEND_FENCE to this request, or poll the READ's completion before posting it."},
	{AV_CAUSE_RESULT_FORWARDED, "a request sends a result that may not have arrived",
	 "it sends {length} bytes at {address}, where the result of an outstanding "
	 "{other_opcode} (wr_id {other_wr_id}) on QP {other_qp} is to land. An adapter may send "
	 "the old bytes.",
	 "poll that completion first. On one QP, IBV_SEND_FENCE on this request does the same, unless it is inline."},
	{AV_CAUSE_RESULTS_OVERLAP, "two results land in the same memory",
	 "its result shares {length} bytes at {address} with that of an outstanding "
	 "{other_opcode} (wr_id {other_wr_id}) on QP {other_qp}. One can overwrite the other "
	 "before it is read.",
	 "give each outstanding READ and atomic a buffer of its own, unless the data is never read."},
	{AV_CAUSE_RESULT_CHANGED,
	 "a READ's or an atomic's buffer changed before its completion was polled",
	 "the byte at {address}, offset {offset} of {length}, changed from {before} to {after}. "
	 "An adapter may write the result over it at any time until the completion.",
	 "leave the buffer alone until the completion has been polled. To give up on a request, "
	 "move the QP to ERR and poll its flush first."},
	{AV_CAUSE_REGION_BUSY, "a region was deregistered under a request",
	 "the region behind lkey {key} holds {length} bytes at {address} that the device may still use.",
	 "poll the completion first. To take back posted work, move the QP to ERR or destroy it "
	 "before deregistering."},
	{AV_CAUSE_MEMORY_BUSY, "memory was freed under a request",
	 "the {freed_length} bytes at {freed} overlap {length} bytes at {address} that the device may still use.",
	 "poll the completion first. To take back posted work, move the QP to ERR or destroy it "
	 "before freeing its buffers."},
	{AV_CAUSE_STALE_REGION, "a region is used after its memory was freed",
	 "{length} bytes at {address} were freed after the region behind lkey {key} was "
	 "registered. An adapter goes on using the old pages, whatever is at that address now.",
	 "deregister a region before freeing its memory, and register new memory anew."},
	{AV_CAUSE_DESTROYED_OBJECT, "a call was given a destroyed object",
	 "the {subject} at {address} no longer exists. On hardware this is a use after free.",
	 "stop every thread's use of an object before destroying it, and destroy it only once."},
	{AV_CAUSE_UNDRAINED_QP, "a QP was destroyed or reset with work that was never polled",
	 "its completions are thrown away: {requests} of requests, and {receives} of messages that "
	 "have arrived. An adapter may not have carried out those requests yet.",
	 "poll the last completion first. To give up, move the QP to ERR and poll until all "
	 "its work has been flushed."},
	{AV_CAUSE_RECEIVES_OVERLAP, "two posted receives share memory",
	 "{length} bytes at {address} overlap the {other_length} bytes at {other_address} of a "
	 "receive that is still posted (wr_id {other_wr_id}). One message can overwrite another "
	 "before it is read.",
	 "give each posted receive a buffer of its own, unless the data is never read."},
	{AV_CAUSE_CQ_TOO_SMALL, "a CQ is too small for its QPs",
	 "CQ {cq} was made for {capacity} entries, but {outstanding} completions can arrive before the next poll.",
	 "make the CQ as large as all the send and receive queues that feed it."},
	{AV_CAUSE_NEVER_ARMED, "a program sleeps on a CQ that is not armed",
	 "no CQ on the channel is armed, so no completion can raise an event. Entries waiting in CQ {cq}: {entries}.",
	 "call ibv_req_notify_cq before the first wait, and again after each event."},
	{AV_CAUSE_SLEEP_UNPOLLED, "a program sleeps while its CQ holds entries",
	 "CQ {cq} holds entries that arrived before it was armed, and those raise no event. "
	 "Unpolled: {entries}.",
	 "after ibv_req_notify_cq, poll the CQ until it is empty, and only then wait."},
	{AV_CAUSE_CONNECTX_WAKEUP, "a program relies on an event that only a ConnectX raises",
	 "CQ {cq} held entries when it was armed, and the program waited without polling them. A "
	 "ConnectX raises an event for those; other adapters wait for a new entry. Unpolled: {entries}.",
	 "after ibv_req_notify_cq, poll the CQ until it is empty, and only then wait."},
	{AV_CAUSE_LATE_RECEIVE, "a message was saved by a wait for its receive",
	 "{subject} had no receive for {waited}. This device waited, but an adapter fails or "
	 "drops the message after {allowed}.",
	 "post receives before the peer may send, as before rdma_accept, and send no more than "
	 "there are. On RC, rnr_retry 7 waits without end."},
	{AV_CAUSE_LATE_RTR, "a request was saved by a wait for its target",
	 "{subject} was not yet in RTR for {waited}. This device waited, but an adapter gives up after {allowed}.",
	 "let both sides say that they are in RTR before either sends, or raise timeout and retry_cnt."},
	{AV_CAUSE_LATE_LISTENER, "a connection was saved by a wait for its listener",
	 "nobody listened on {subject} when the request first arrived. This device asked "
	 "again, but hardware rejects a request that wins this race.",
	 "call rdma_listen before telling the client to connect, or let the client retry."},
	{AV_CAUSE_MEMLOCK, "registered memory exceeds RLIMIT_MEMLOCK",
	 "this brings the registered memory to {registered} bytes, and RLIMIT_MEMLOCK is "
	 "{limit}. On hardware the call would fail with ENOMEM.",
	 "raise the limit with `ulimit -l`, or `--ulimit memlock=-1` for a container, or "
	 "register less."},
	{AV_CAUSE_HARDWARE_LIMIT, "a size is above what common adapters take",
	 "{subject} is {value}. This device takes that, but a ConnectX takes only {limit}.",
	 "keep within what ibv_query_device reports on the adapter that you deploy on."},
	{AV_CAUSE_LEAK, "objects were never destroyed", "these were never destroyed: {subject}.",
	 "destroy each object before closing the device. The kernel frees them at exit, but a "
	 "long-lived process runs out."},
	{AV_NO_CAUSE, NULL, NULL, NULL},
};
