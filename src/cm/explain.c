/* The connection manager's explanations, with what the port table can add to them. */
#include <errno.h>
#include <stdio.h>

#include "cm/internal.h"
#include "diag/held.h"
#include "topology/hosts.h"

#define EVIDENCE_BYTES 512

static int report(enum av_severity severity, const char *what, const char *subject,
		  const char *evidence, const struct av_cause *cause)
{
	av_report(&(struct av_report){.severity = severity,
				      .cause = cause,
				      .what = what,
				      .subject = subject,
				      .evidence = evidence});
	return av_outcome(cause).error;
}

int av_cm_explain(enum av_severity severity, const char *what, const struct av_cm_address *address,
		  const struct av_cause *cause)
{
	struct av_cm_address_text subject = av_cm_address_text(address);

	return report(severity, what, subject.text, NULL, cause);
}

int av_cm_wrong_state(const struct av_cm_id *id, const char *call)
{
	static const char *const states[] = {
		[AV_CM_IDLE] = "is new, and has no address",
		[AV_CM_BOUND] = "is bound, and has resolved no address",
		[AV_CM_ADDRESS_RESOLVED] = "has resolved an address, but no route",
		[AV_CM_ROUTE_RESOLVED] = "has resolved its route, and is not connected",
		[AV_CM_LISTENING] = "is a listener",
		[AV_CM_REQ_SENT] = "is waiting for the answer to rdma_connect",
		[AV_CM_REQ_RECEIVED] = "holds a request that is not yet accepted",
		[AV_CM_REP_SENT] = "has already accepted",
		[AV_CM_REP_RECEIVED] = "has been accepted, and is waiting for rdma_establish",
		[AV_CM_ESTABLISHED] = "is connected",
	};
	char what[128];

	snprintf(what, sizeof(what), "%s failed with EINVAL", call);
	/* The peer may leave at any moment, through no fault of this program. */
	if (id->state > AV_CM_ESTABLISHED)
		return av_cm_report(AV_NOTE, what, &id->destination, CM_ENDED, 0);
	return report(AV_ERROR, what, states[id->state], NULL,
		      &(struct av_cause){.code = AV_CAUSE_CM_STATE});
}

static void describe_port(const struct av_cm_port *port, void *evidence)
{
	struct av_cm_address_text address = av_cm_address_text(&port->address);
	size_t used = strlen(evidence);
	char name[16] = "", host[16] = "";
	int pid = 0;

	av_fabric_describe(port->member, &pid, name);
	if (av_in_cluster())
		snprintf(host, sizeof(host), " on %.8s",
			 av_host_name(av_fabric_host(port->member)).text);
	snprintf((char *)evidence + used, EVIDENCE_BYTES - used, "%sPid %d (\"%s\")%s %s %s in %s.",
		 used ? " " : "", pid, name, host, port->listening ? "listens on" : "has bound",
		 address.text, av_cm_space_name(port->space));
}

void av_cm_explain_no_listener(const struct av_cm_id *id)
{
	struct av_cm_address_text address = av_cm_address_text(&id->destination);
	char subject[sizeof(address.text) + 32], evidence[EVIDENCE_BYTES] = "";

	snprintf(subject, sizeof(subject), "%s in %s", address.text,
		 av_cm_space_name(id->source.space));
	if (!id->path.remote && id->destination.port)
		av_cm_each_port(id->destination.port, describe_port, evidence);
	report(AV_NOTE, "rdma_connect was refused", subject, evidence[0] ? evidence : NULL,
	       &(struct av_cause){.code = AV_CAUSE_CM_NO_LISTENER});
}

int av_cm_explain_taken(const char *call, const struct av_cm_port *wanted,
			const struct av_cm_port *holder, int error)
{
	struct av_cm_address_text address = av_cm_address_text(&wanted->address);
	char what[64], evidence[EVIDENCE_BYTES] = "";
	bool same = error == EADDRINUSE;

	if (!same && error != EADDRNOTAVAIL)
		return error;
	snprintf(what, sizeof(what), "%s failed with %s", call,
		 same ? "EADDRINUSE" : "EADDRNOTAVAIL");
	describe_port(holder, evidence);
	av_hold_try(&(struct av_report){
		.cause = &(struct av_cause){.code = same ? AV_CAUSE_CM_PORT_IN_USE
							 : AV_CAUSE_CM_PORT_OVERLAPS},
		.what = what,
		.subject = address.text,
		.evidence = evidence});
	return error;
}
