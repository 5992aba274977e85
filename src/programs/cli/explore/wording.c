/*
 * The words of a finding. {this} is the request that was held, with its line, and {other} the one
 * that went first; {op} and {other-op} are their bare names. {there} is the line at which the
 * program touched the buffer, if that is known.
 */
#include "programs/cli/explore/wording.h"

#include <string.h>

#define ANY_FACT AV_CHAOS_FACTS
#define ADD_FENCE \
	"add IBV_SEND_FENCE to the {other-op}, or post it only after the {op} has completed."
#define WAIT_FOR_RECEIVE                                                                        \
	"announce the data with a SEND or a WRITE with immediate, and read it only after that " \
	"receive has completed"
#define ATOMICS_EXCLUDE_ATOMICS \
	"An adapter may do that: with IBV_ATOMIC_HCA its atomics exclude only each other, and not a CPU or a WRITE."
#define USE_ATOMICS_ALONE \
	"change the word by RDMA atomics alone. Its owner posts them to its own adapter, over a QP connected to itself."

/* The first row that fits is used. A row without a kind fits a held request of any kind. */
static const struct row {
	enum av_liberty kind;
	enum av_chaos_fact fact;
	const char *operation; /* or NULL for any */
	const char *event, *reason, *cure;
} rows[] = {
	{0, AV_FACT_SAME_REMOTE, NULL, "{this} samples after {other} has landed",
	 "An adapter may do that: a READ can be put off past later requests of its QP.", ADD_FENCE},
	{0, AV_FACT_SAME_LOCAL, NULL, "{other} reads its source before {this} has filled it",
	 "An adapter may do that: it starts a request without waiting for earlier results.",
	 ADD_FENCE},
	{0, AV_FACT_BUFFER_CHANGED, "READ",
	 "{this} lands after the program has written to its buffer{there}",
	 "An adapter may do that: the buffer is the adapter's until the completion is polled.",
	 "wait for the READ's completion before the buffer is used again. To give a READ up, move the QP to ERR and drain it."},
	{0, AV_FACT_BUFFER_CHANGED, "atomic",
	 "{this} stores its result after the program has written to its buffer{there}",
	 "An adapter may do that: the buffer is the adapter's until the completion is polled.",
	 "wait for the atomic's completion before the buffer is used again."},
	{0, AV_FACT_BUFFER_CHANGED, NULL,
	 "{this} reads its source after the program has changed it{there}",
	 "An adapter may do that: it reads a source at any time until the completion is polled.",
	 "wait for the completion of this request, or of a later one of its QP, before the source is changed; or send it with IBV_SEND_INLINE."},
	{0, AV_FACT_RESULT_USED, NULL, "{this} lands after the program has read its buffer{there}",
	 "An adapter may do that: the buffer is the adapter's until the completion is polled.",
	 "wait for the {op}'s completion before its result is used."},
	{0, AV_FACT_OTHER_QP, NULL, "{this} takes effect after {other}, which is on another QP",
	 "An adapter may do that: order holds only within one QP.",
	 "post both on one QP, or post the second only after the first has completed."},
	{AV_LATE_SAMPLE, AV_FACT_PASSED, NULL, "{this} samples after {other} has arrived",
	 "An adapter may do that: a READ can be put off past later requests of its QP.", ADD_FENCE},
	{AV_UNORDERED_READ, AV_FACT_PASSED, NULL, "{this} samples after {other} has run",
	 "The specification can be read to allow that, though no ConnectX is known to do it.",
	 ADD_FENCE},
	{AV_RELAXED, AV_FACT_PASSED, NULL, "{this} reaches memory after {other}",
	 "An adapter may do that, since the target was registered with IBV_ACCESS_RELAXED_ORDERING.",
	 WAIT_FOR_RECEIVE "; or keep the flag in a region without IBV_ACCESS_RELAXED_ORDERING."},
	{AV_RELAXED, ANY_FACT, NULL, "the start of {this} reaches memory after what follows it",
	 "An adapter may do that, since the target was registered with IBV_ACCESS_RELAXED_ORDERING.",
	 WAIT_FOR_RECEIVE "; or register the target without IBV_ACCESS_RELAXED_ORDERING."},
	{AV_UNORDERED_WRITE, AV_FACT_PASSED, NULL, "{this} reaches memory after {other}",
	 "The specification allows that, though a ConnectX keeps the order by default.",
	 WAIT_FOR_RECEIVE "."},
	{AV_UNORDERED_WRITE, ANY_FACT, NULL,
	 "the start of {this} reaches memory after what follows it",
	 "The specification allows that, though a ConnectX keeps the order by default.",
	 WAIT_FOR_RECEIVE "."},
	{AV_TORN_READ, ANY_FACT, NULL, "{this} samples its cache lines at different times",
	 "An adapter may do that: a READ is consistent within one cache line at most, and takes its lines in any order.",
	 "READ a version, then the data, then the version again, and wait for each; or check the data against a checksum."},
	{AV_TORN_LINE, ANY_FACT, NULL, "{this} samples its words at different times",
	 "The specification allows that, though on x86 a cache line is read in one go.",
	 "check the data against a checksum, or keep it within one aligned word of 8 bytes."},
	{AV_PARTIAL_WRITE, ANY_FACT, NULL, "{this} is seen half done",
	 "An adapter may do that: a WRITE reaches memory piece by piece, from its start.",
	 "wait for the last byte of the message rather than an earlier one, or " WAIT_FOR_RECEIVE
	 "."},
	{AV_SPLIT_ATOMIC, AV_FACT_WORD_STORED, NULL,
	 "the target stores to the word{there}, between the moments at which {this} reads it and writes it",
	 ATOMICS_EXCLUDE_ATOMICS, USE_ATOMICS_ALONE},
	{AV_SPLIT_ATOMIC, ANY_FACT, NULL,
	 "the word changes between the moments at which {this} reads it and writes it",
	 ATOMICS_EXCLUDE_ATOMICS, USE_ATOMICS_ALONE},
	{AV_LATE_COMPLETION, ANY_FACT, NULL, "the completion of {this} comes late",
	 "An adapter may do that: a send queue has no order against a receive queue or another QP, so even the peer's answer can be polled first.",
	 "tell completions apart by wr_id or opcode, and poll until this one has come."},
	{AV_RESEND, ANY_FACT, NULL, "{this} has to read its source again after the peer has got it",
	 "An adapter does that when an ACK is lost, even after the peer's answer has been polled.",
	 "keep the source registered until the completion of this request, or of a later one of its QP, has been polled."},
	{AV_SHORT_POLL, ANY_FACT, NULL, "a poll returns fewer entries than are done",
	 "An adapter may do that: entries become visible one by one.",
	 "poll until the expected entries have come; before sleeping, arm the CQ and poll until it is empty."},
	{AV_LATE_CM, ANY_FACT, "RTU",
	 "RDMA_CM_EVENT_ESTABLISHED reaches the server after the client has begun to send",
	 "An adapter may do that: the server's QP works from rdma_accept on, but the event waits for the client's last message.",
	 "set up all that a receive needs before rdma_accept."},
	{AV_LATE_CM, ANY_FACT, "REP", "the server's acceptance reaches the client late",
	 "An adapter may do that. Until then the client's QP drops whatever the server sends.",
	 "let the server send only after RDMA_CM_EVENT_ESTABLISHED, or connect with a retry_count above 0."},
	{AV_LATE_CM, ANY_FACT, NULL, "rdma_cm's message {op} arrives late",
	 "An adapter may do that: rdma_cm has no order against completions, other connections or other channels.",
	 "wait for the event itself, and do not take anything else as a sign that it has come."},
	{AV_SLOW_CM_CALL, ANY_FACT, NULL, "{this} returns only after the peer has acted on it",
	 "That may happen on any machine: the connection works before the call returns.",
	 "post the receives, and set up all that other threads need, before the call."},
	{AV_DEADLINES, ANY_FACT, "late-receive", "a SEND finds no receive within its retries",
	 "An adapter gives up after rnr_retry tries, however busy the receiver is.",
	 "post receives before the peer can send, or set rnr_retry to 7."},
	{AV_DEADLINES, ANY_FACT, "late-unreliable-receive",
	 "a message on UC or UD finds no receive",
	 "An adapter drops it at once, however busy the receiver is.",
	 "let the sender wait for credit, or cope with the loss."},
	{AV_DEADLINES, ANY_FACT, "late-rtr", "a request finds its target before RTR",
	 "An adapter gives up after retry_cnt tries, however busy the target is.",
	 "send only once the peer has said that its QP is in RTR."},
	{AV_DEADLINES, ANY_FACT, "channel-reader",
	 "an event channel is closed before its reader is waiting again",
	 "Only the time that hardware takes to destroy an id keeps that from happening there.",
	 "stop the thread that reads the channel before the channel is destroyed."},
	{AV_DEADLINES, ANY_FACT, NULL, "a connection request comes before the server listens",
	 "An adapter rejects it at once, however busy the server is.",
	 "let the client go ahead only after rdma_listen has returned, or let it try again."},
	{AV_LATE_DMA, ANY_FACT, NULL, "{this} goes on after its call has returned, its end first",
	 "A DMA engine may do that, unless the transfer has SCIF_RMA_SYNC or SCIF_RMA_USECPU.",
	 "wait with scif_fence_mark and scif_fence_wait, or announce the data with scif_fence_signal."},
	{AV_ANY_RECEIVE, ANY_FACT, NULL, "a message takes a receive other than the oldest",
	 "An adapter may do that, since the QP was made with MLX5DV_QP_CREATE_OOO_DP.",
	 "find the buffer by the completion's wr_id."},
	{AV_EARLY_COMPLETION, ANY_FACT, NULL, "{this} completes before its data is in memory",
	 "The specification allows that: the completion says only that the target's adapter has the data. On hardware the gap is about a microsecond.",
	 "post a READ behind the WRITE and wait for it, or " WAIT_FOR_RECEIVE "."},
	{AV_LATE_RECEIVE_ENTRY, ANY_FACT, NULL, "a receive completes later than its SEND",
	 "The specification allows that: the sender's completion says only that the target's adapter has the data.",
	 "poll until the receive has completed."},
	{AV_STRICT_ARMING, ANY_FACT, NULL,
	 "an entry that came before the CQ was armed raises no event",
	 "The specification says so, though a ConnectX does raise one.",
	 "after ibv_req_notify_cq, poll until the CQ is empty, and only then sleep."},
	{AV_EARLY_DISCONNECT, ANY_FACT, NULL,
	 "RDMA_CM_EVENT_DISCONNECTED is read while a receive is still unpolled",
	 "The specification allows that, though on hardware the event is much slower than the data.",
	 "drain the CQ after RDMA_CM_EVENT_DISCONNECTED, before the QP is destroyed."},
	{AV_LOST_ACK, ANY_FACT, NULL, "the ACK of {this} is not through when the QP stops",
	 "The specification allows that: a request that is flushed may have been delivered.",
	 "wait for its completion before disconnecting, or accept IBV_WC_WR_FLUSH_ERR for it."},
	{AV_LOST_DATAGRAM, ANY_FACT, NULL, "{this} is lost",
	 "UD allows that, though it is very rare on InfiniBand.",
	 "send it again when no answer comes, or use RC."},
	{AV_UNORDERED_DATAGRAM, ANY_FACT, NULL, "{this} arrives after later datagrams",
	 "UD allows that, though it is very rare on InfiniBand.",
	 "number the datagrams, or use RC."},
	{0, ANY_FACT, "READ", "{this} takes effect some time after its post",
	 "An adapter may do that: a READ samples and lands at any time until its completion is polled.",
	 "wait for the READ's completion before its result is used, and before the target may change or deregister what it reads."},
	{0, ANY_FACT, NULL, "{this} takes effect some time after its post",
	 "An adapter may do that: a post only queues the request.",
	 "wait for its completion before anything relies on it, and before its buffer is deregistered."},
};

const char *av_operation_in(const char *labels)
{
	return *labels ? strrchr(labels, '@') + 1 : "request";
}

static const struct row *row_for(const struct av_taken *taken)
{
	const struct row *row = rows;

	while ((row->kind && row->kind != taken->kind) ||
	       (row->fact != ANY_FACT && row->fact != taken->fact) ||
	       (row->operation && strcmp(row->operation, av_operation_in(taken->labels)) != 0))
		row++;
	return row;
}

static int label_length(const char *label)
{
	return 1 + (int)strcspn(label + 1, "@");
}

/* The innermost line at which two places differ, since both may post through one helper. */
static const char *line_of(const char *labels, const char *other)
{
	const char *name = strrchr(labels, '@'), *at = labels;

	while (at != name && *other && label_length(at) == label_length(other) &&
	       !strncmp(at, other, (size_t)label_length(at))) {
		other += label_length(other);
		at += label_length(at);
	}
	return at != name ? at : labels != name ? labels : NULL;
}

static void add_request(struct av_text *text, const char *labels, const char *other)
{
	static const char arriving[] = "arriving-";
	const char *name = av_operation_in(labels), *line = *labels ? line_of(labels, other) : NULL;
	bool call = strchr(name, '_');

	if (!strncmp(name, arriving, strlen(arriving)))
		av_text_add(text, "another host's %s", name + strlen(arriving));
	else if (line)
		av_text_add(text, "the %s %sat %.*s", name, call ? "" : "posted ",
			    label_length(line) - 1, line + 1);
	else
		av_text_add(text, call ? "%s" : "a %s from a send ring", name);
}

static void add_line(struct av_text *text, const char *labels)
{
	const char *line = *labels ? line_of(labels, "") : NULL;

	if (line)
		av_text_add(text, " at %.*s", label_length(line) - 1, line + 1);
}

static bool skip(const char **text, const char *word)
{
	if (strncmp(*text, word, strlen(word)) != 0)
		return false;
	*text += strlen(word);
	return true;
}

static void expand(struct av_text *text, const char *pattern, const struct av_taken *taken)
{
	while (*pattern)
		if (skip(&pattern, "{this}"))
			add_request(text, taken->labels, taken->other_labels);
		else if (skip(&pattern, "{other}"))
			add_request(text, taken->other_labels, taken->labels);
		else if (skip(&pattern, "{there}"))
			add_line(text, taken->other_labels);
		else if (skip(&pattern, "{op}"))
			av_text_add(text, "%s", av_operation_in(taken->labels));
		else if (skip(&pattern, "{other-op}"))
			av_text_add(text, "%s", av_operation_in(taken->other_labels));
		else
			av_text_add(text, "%c", *pattern++);
}

void av_text_add_liberty(struct av_text *text, const struct av_taken *taken)
{
	expand(text, row_for(taken)->event, taken);
}

const char *av_liberty_reason(const struct av_taken *taken)
{
	return row_for(taken)->reason;
}

void av_text_add_cure(struct av_text *text, const struct av_taken *taken)
{
	expand(text, row_for(taken)->cure, taken);
}
