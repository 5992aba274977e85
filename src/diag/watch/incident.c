/* From trouble in the device to one explanation: its headline, its subject and its evidence. */
#include "diag/watch/incident.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "device/link.h"
#include "diag/names.h"
#include "diag/site.h"
#include "diag/watch/evidence.h"
#include "diag/watch/qp_counters.h"
#include "diag/watch/timeline.h"

#define EVIDENCE_SIZE 2560
#define DESCRIPTION_SIZE 1280
/* Larger identifiers are usually pointers. */
#define LARGEST_DECIMAL_ID 0xffffffff

void (*av_watch_describe_request)(struct av_qp *qp, char *text, size_t size);

static void add_id(struct av_text *text, uint64_t wr_id)
{
	av_text_add(text,
		    wr_id > LARGEST_DECIMAL_ID ? "(wr_id 0x%" PRIx64 ")" : "(wr_id %" PRIu64 ")",
		    wr_id);
}

void av_text_add_request(struct av_text *text, const char *operation, uint64_t wr_id,
			 uint32_t qp_number)
{
	av_text_add(text, "%s ", strcmp(operation, "?") != 0 ? operation : "a request");
	add_id(text, wr_id);
	av_text_add(text, " on QP 0x%06x", qp_number);
}

static bool is_datagram(const struct av_incident *incident)
{
	return incident->qp->ibv.qp_type == IBV_QPT_UD;
}

static const struct av_route *route_of(const struct av_incident *incident)
{
	if (!is_datagram(incident))
		return &incident->qp->route;
	const struct ibv_send_wr *wr = incident->wr;
	bool addressed =
		wr && av_outcome(incident->cause).effect != AV_EFFECT_LOCAL && wr->wr.ud.ah;

	return addressed ? &av_ah(wr->wr.ud.ah)->route : NULL;
}

/* A number counts in our fabric only if the route stays on this host. */
static struct av_far_end find_far_end(const struct av_incident *incident)
{
	const struct av_route *route = route_of(incident);
	struct av_far_end end = {0};

	if (!route)
		return end;
	end.qp_number = is_datagram(incident) ? incident->wr->wr.ud.remote_qpn
					      : incident->qp->attr.dest_qp_num;
	end.qp_number &= AV_NUMBER_MASK;
	if (route->dest_port && end.qp_number != AV_MULTICAST_QP)
		end.member = av_block_owner(end.qp_number / AV_NUMBERS_PER_BLOCK);
	if (end.member)
		end.peer = av_peer_get(end.member);
	if (end.peer && av_acquire(&end.peer->state) == AV_PEER_UP)
		end.arena = end.peer->arena;
	return end;
}

static bool is_injected(const struct av_cause *cause)
{
	switch (cause->code) {
	case AV_CAUSE_INJECTED_STATUS:
	case AV_CAUSE_INJECTED_BREAK:
	case AV_CAUSE_PORT_DOWN:
	case AV_CAUSE_DEVICE_FATAL:
	case AV_CAUSE_LINK_DOWN:
	case AV_CAUSE_LINK_REMOVED:
	case AV_CAUSE_HOST_CRASHED:
	case AV_CAUSE_HOST_ISOLATED:
		return true;
	default:
		return false;
	}
}

static enum av_severity severity_of(const struct av_incident *incident)
{
	if (is_injected(incident->cause))
		return AV_NOTE;
	return incident->kind == AV_REQUEST_FAILED || incident->kind == AV_RESPONDER_FAILED
		       ? AV_ERROR
		       : AV_WARNING;
}

static void write_request_headline(const struct av_incident *incident, struct av_text *what)
{
	static const char *const endings[] = {
		[AV_REQUEST_DROPPED] = "completes, but has no effect",
		[AV_REQUEST_WAITING] = "is still waiting, and may wait for ever",
		[AV_REQUEST_DOUBTFUL] = "works here, but not on every adapter",
	};
	struct av_outcome outcome = av_outcome(incident->cause);

	av_text_add_request(what, av_name(AV_NAMES_OPCODE, incident->wr->opcode),
			    incident->wr->wr_id, incident->qp->ibv.qp_num);
	if (incident->kind != AV_REQUEST_FAILED)
		av_text_add(what, " %s", endings[incident->kind]);
	else if (outcome.effect == AV_EFFECT_EVENT)
		av_text_add(what, " met %s", av_name(AV_NAMES_EVENT, (uint64_t)outcome.event));
	else
		av_text_add(what, " failed with %s", av_name(AV_NAMES_STATUS, outcome.status));
}

static void write_responder_headline(const struct av_incident *incident,
				     const struct av_far_end *end, struct av_text *what)
{
	struct av_outcome outcome = av_outcome(incident->cause);
	uint32_t number = incident->qp->ibv.qp_num;
	bool failed = incident->kind == AV_RESPONDER_FAILED;

	if (failed && incident->has_receive) {
		av_text_add_request(what, "a receive", incident->wr_id, number);
		av_text_add(what, " failed with %s",
			    av_name(AV_NAMES_STATUS, outcome.receive_status));
		return;
	}
	av_text_add(what, "QP 0x%06x %s", number,
		    failed ? "refused a request" : "dropped a message");
	if (end->qp_number) {
		av_text_add(what, " from ");
		av_text_add_qp(what, end->qp_number, end->member);
	}
	if (failed && outcome.event != AV_NO_EVENT)
		av_text_add(what, " and raised %s",
			    av_name(AV_NAMES_EVENT, (uint64_t)outcome.event));
}

static void add_descriptions(const struct av_incident *incident, struct av_text *text)
{
	const struct av_route *route = route_of(incident);
	char description[DESCRIPTION_SIZE] = "";

	if (route && route->link && route->link->describe_path &&
	    av_outcome(incident->cause).effect == AV_EFFECT_SILENCE)
		route->link->describe_path(route, description, sizeof(description));
	if (*description)
		av_text_add_line(text, "%s", description);
	*description = '\0';
	if (av_watch_describe_request)
		av_watch_describe_request(incident->qp, description, sizeof(description));
	if (*description)
		av_text_add_line(text, "%s", description);
}

static void gather_evidence(const struct av_incident *incident, const struct av_far_end *end,
			    struct av_evidence *evidence)
{
	bool ours = !incident->wr || av_outcome(incident->cause).effect == AV_EFFECT_LOCAL;

	av_key_evidence(incident->cause, ours ? av_arena : end->arena, ours ? end->arena : av_arena,
			evidence);
	if (!incident->wr && incident->cause->code == AV_CAUSE_NO_RECEIVE)
		av_discarded_evidence(av_arena, incident->qp->ibv.qp_num, evidence);
	if (incident->wr) {
		av_peer_evidence(incident, end, evidence);
		add_descriptions(incident, &evidence->text);
	} else if (incident->qp->object.site) {
		AV_TEXT(site, 256);

		if (av_text_add_site(&site, incident->qp->object.site))
			av_text_add_line(&evidence->text, "The QP was created in %s.", site.data);
	}
}

static void explain(const struct av_incident *incident, const struct av_far_end *end,
		    struct av_report report)
{
	char *buffer = malloc(EVIDENCE_SIZE);
	struct av_evidence evidence = {0};
	AV_TEXT(what, 256);
	AV_TEXT(subject, 96);

	if (incident->wr) {
		write_request_headline(incident, &what);
		av_text_add(&subject, "the target ");
		av_text_add_qp(&subject, end->qp_number, end->member);
	} else {
		write_responder_headline(incident, end, &what);
		av_text_add_qp(&subject, incident->qp->ibv.qp_num, av_fabric_self());
	}
	if (buffer) {
		evidence.text = av_text_in(buffer, EVIDENCE_SIZE);
		gather_evidence(incident, end, &evidence);
	}
	report.what = what.data;
	report.subject = subject.data;
	report.evidence = buffer;
	report.fix = evidence.fix;
	av_report(&report);
	free(buffer);
}

void av_watch_incident(const struct av_incident *incident)
{
	int saved_errno = errno;
	struct av_report report = {
		.severity = severity_of(incident),
		.cause = incident->cause,
		.site = av_site_keep(incident->site),
	};

	av_count_incident(incident);
	if (av_tracing)
		av_timeline_incident(incident);
	if (incident->cause->code == AV_CAUSE_FLUSHED)
		return;

	/*
	 * When both ends of an RC connection are here, the requester's message tells it all. But a
	 * small message has succeeded by the time that its receive turns out to be unmapped.
	 */
	bool told = !incident->wr && incident->cause->code != AV_CAUSE_RECV_KEY_UNMAPPED &&
		    incident->qp->ibv.qp_type == IBV_QPT_RC && incident->qp->route.dest_port &&
		    av_block_owner((incident->qp->attr.dest_qp_num & AV_NUMBER_MASK) /
				   AV_NUMBERS_PER_BLOCK) == av_fabric_self();

	if (!told && !av_report_folded(&report)) {
		struct av_far_end end = find_far_end(incident);

		explain(incident, &end, report);
		if (end.peer)
			av_peer_put(end.peer);
	}
	errno = saved_errno;
}
