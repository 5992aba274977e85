/* The wording of the causes in causes/check.def. */
#include "diag/report.h"

const struct av_wording av_check_wording[] = {
	{AV_CAUSE_BUFFER_CHANGED, "a send buffer changed before its completion was polled",
	 "the byte at {address}, offset {offset} of {length}, changed from {before} to {after}. "
	 "An adapter may read the buffer at any time until the completion.",
	 "leave the buffer alone until the completion of this request, or of a later one on the "
	 "QP, has been polled. IBV_SEND_INLINE copies small messages at once."},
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
