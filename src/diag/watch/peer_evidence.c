/* Near misses of QP numbers, addresses and sequence numbers, and why a request waits. */
#include <inttypes.h>
#include <unistd.h>

#include "device/receive.h"
#include "diag/watch/evidence.h"
#include "topology/ports.h"

#define ENDLESS_RNR_RETRY 7

struct search {
	uint32_t dest_qp, except;
	uint32_t found;
	av_member_id member;
};

void av_text_add_qp(struct av_text *text, uint32_t number, av_member_id member)
{
	char name[16];
	int pid;

	av_text_add(text, "QP 0x%06x", number);
	if (member && member == av_fabric_self())
		av_text_add(text, " (in this process)");
	else if (member && av_fabric_describe(member, &pid, name))
		av_text_add(text, " (pid %d, \"%.15s\")", pid, name);
}

static void search_peer(struct av_peer *peer, void *argument)
{
	struct search *search = argument;

	for (uint32_t block = 1; !search->found && block < AV_NUMBER_BLOCKS; block++) {
		uint32_t first = block * AV_NUMBERS_PER_BLOCK;
		const struct av_record *records = av_record_find(peer->arena, first);

		for (uint32_t i = 0; records && i < AV_NUMBERS_PER_BLOCK; i++) {
			uint8_t state = av_load(&records[i].state);

			if (av_load(&records[i].kind) == AV_RECORD_QP && state >= IBV_QPS_RTR &&
			    state < IBV_QPS_ERR && records[i].dest_qp == search->dest_qp &&
			    first + i != search->except) {
				search->found = first + i;
				search->member = peer->id;
			}
		}
	}
}

static bool name_true_partner(const struct av_qp *qp, const struct av_far_end *end,
			      struct av_evidence *evidence)
{
	struct search search = {.dest_qp = qp->ibv.qp_num, .except = end->qp_number};

	if (!end->qp_number)
		av_text_add_line(&evidence->text,
				 "The number is 0, so the field was probably never set.");
	if (av_qp_takes_addresses(qp))
		return false;
	if (end->qp_number == qp->ibv.qp_num)
		av_text_add_line(&evidence->text, "That is this QP's own number.");
	av_peer_each(search_peer, &search);
	if (!search.found)
		return false;
	av_text_add_line(&evidence->text, "It is ");
	av_text_add_qp(&evidence->text, search.found, search.member);
	av_text_add(&evidence->text, " that is connected to this one.");
	if (end->qp_number == (__builtin_bswap32(search.found) & AV_NUMBER_MASK))
		av_text_add(&evidence->text,
			    " The number given is that one with its bytes swapped.");
	else if (end->qp_number == (search.found & 0xffff))
		av_text_add(&evidence->text, " The number given is that one cut to 16 bits.");
	return true;
}

static void suspect_another_fabric(const struct av_far_end *end, struct av_evidence *evidence)
{
	if (!end->qp_number || end->member)
		return;
	av_text_add_line(
		&evidence->text,
		"This fabric's numbers began at 0x%06x, and it has never given that one out, so the peer is probably in another fabric. This process has uid %u, and its fabric is %s.",
		av_block_first() * AV_NUMBERS_PER_BLOCK, geteuid(), av_fabric_directory());
}

static void explain_address(const struct av_cause *cause, struct av_evidence *evidence)
{
	uint16_t lid = (uint16_t)cause->value[0];

	if (!lid && !cause->value[1] && !cause->value[2])
		av_text_add_line(&evidence->text,
				 "Both are 0, so the address was probably never set.");
	else if (lid && av_port_by_lid(__builtin_bswap16(lid)))
		av_text_add_line(&evidence->text,
				 "With its bytes swapped the LID is %u, which a port does have.",
				 __builtin_bswap16(lid));
}

static void explain_psn(const struct av_qp *qp, const struct av_cause *cause,
			struct av_evidence *evidence)
{
	uint32_t sent = (uint32_t)cause->value[1], expected = (uint32_t)cause->value[2];

	if (!sent || !expected)
		av_text_add_line(&evidence->text,
				 "One of them is 0, so it was probably never set.");
	else if ((__builtin_bswap32(sent) & AV_PSN_MASK) == expected)
		av_text_add_line(&evidence->text,
				 "The target's is the requester's with its bytes swapped.");
	else if (qp->attr.rq_psn == sent)
		av_text_add_line(
			&evidence->text,
			"This QP's rq_psn equals its own sq_psn, so each side may have used its own number for both.");
}

static const struct av_record *record_of(const struct av_far_end *end)
{
	return end->arena ? av_record_find(end->arena, end->qp_number) : NULL;
}

void av_discarded_evidence(char *arena, uint32_t qp_number, struct av_evidence *evidence)
{
	const struct av_record *record = arena ? av_record_find(arena, qp_number) : NULL;
	uint32_t count = record ? av_load(&record->discarded_receives) : 0;
	struct av_rq_view view;

	/* RESET starts the queue anew, so a tail of 0 means that nothing was posted since. */
	if (!count || !av_rq_view_open(arena, record->rq, &view) || av_load(&view.record->tail))
		return;
	av_text_add_line(
		&evidence->text,
		"It had %u posted, but a move to RESET threw %s away, and it has posted none since.",
		count, count == 1 ? "that" : "them");
	evidence->fix = "post the receives again after each RESET, once the QP is in INIT.";
}

static void explain_missing_receive(const struct av_incident *incident,
				    struct av_evidence *evidence)
{
	uint64_t retries = incident->cause->value[1];

	if (incident->cause->value[3])
		av_text_add_line(&evidence->text, "Its receives come from an SRQ, which is empty.");
	if (incident->kind == AV_REQUEST_FAILED)
		av_text_add_line(&evidence->text,
				 "This QP's rnr_retry is %" PRIu64
				 ", so it gave up%s; %d would wait without limit.",
				 retries, retries ? "" : " at once", ENDLESS_RNR_RETRY);
	else if (incident->kind == AV_REQUEST_WAITING)
		av_text_add_line(
			&evidence->text,
			"This QP's rnr_retry is %d, so it waits until the target posts one, and all later requests with it.",
			ENDLESS_RNR_RETRY);
}

static void explain_state(const struct av_cause *cause, const struct av_far_end *end,
			  struct av_evidence *evidence)
{
	const struct av_record *record = record_of(end);
	enum av_cause_code failure = record ? av_load(&record->failure) : AV_NO_CAUSE;

	if (cause->value[1] != IBV_QPS_ERR)
		return;
	evidence->fix =
		"look for the first failure in the peer. If it has disconnected, stop sending when it says so.";
	if (failure == AV_CAUSE_INJECTED_STATUS || failure == AV_CAUSE_INJECTED_BREAK ||
	    failure == AV_CAUSE_DEVICE_FATAL) {
		av_text_add_line(&evidence->text, "--fault put it there (%s).",
				 av_cause_name(failure));
		evidence->fix = "none is needed; the program should now take its error path.";
	} else if (failure == AV_CAUSE_DEVICE_REMOVED) {
		av_text_add_line(&evidence->text, "`anyverbs link remove` put it there.");
		evidence->fix = "go on over another device, or connect again.";
	} else if (failure && failure < AV_CAUSE_COUNT) {
		av_text_add_line(&evidence->text, "It got there by a failure of its own: %s.",
				 av_cause_name(failure));
	} else {
		av_text_add_line(
			&evidence->text,
			"A QP gets there by a failure of its own, by a disconnect, or by ibv_modify_qp.");
	}
}

void av_peer_evidence(const struct av_incident *incident, const struct av_far_end *end,
		      struct av_evidence *evidence)
{
	const struct av_cause *cause = incident->cause;

	switch (cause->code) {
	case AV_CAUSE_PEER_UNKNOWN:
		if (!name_true_partner(incident->qp, end, evidence))
			suspect_another_fabric(end, evidence);
		break;
	case AV_CAUSE_PEER_DESTROYED:
	case AV_CAUSE_PEER_ELSEWHERE:
		name_true_partner(incident->qp, end, evidence);
		break;
	case AV_CAUSE_PEER_STATE:
		explain_state(cause, end, evidence);
		break;
	case AV_CAUSE_NO_ROUTE:
		explain_address(cause, evidence);
		break;
	case AV_CAUSE_PSN_AHEAD:
	case AV_CAUSE_PSN_BEHIND:
		explain_psn(incident->qp, cause, evidence);
		break;
	case AV_CAUSE_NO_RECEIVE:
		av_discarded_evidence(end->arena, end->qp_number, evidence);
		explain_missing_receive(incident, evidence);
		return;
	default:
		break;
	}
	if (incident->kind == AV_REQUEST_WAITING && av_outcome(cause).effect == AV_EFFECT_SILENCE &&
	    !incident->qp->attr.timeout)
		av_text_add_line(&evidence->text,
				 "This QP's timeout is 0, so it waits without limit.");
}
