/* `anyverbs ps --json`. docs/debugging.md lists the fields, which later releases keep. */
#include <inttypes.h>
#include <stdio.h>

#include "diag/names.h"
#include "memory/region/reason.h"
#include "programs/cli/ps.h"

static const char *truth(bool value)
{
	return value ? "true" : "false";
}

static void print_totals(const struct av_totals *totals)
{
	printf("\"requests\":%" PRIu64 ",\"sent_bytes\":%" PRIu64 ",\"read_bytes\":%" PRIu64
	       ",\"received_bytes\":%" PRIu64 ",\"errors\":%" PRIu64 ",\"drops\":%" PRIu64
	       ",\"rnrs\":%" PRIu64,
	       totals->requests, totals->sent_bytes, totals->read_bytes, totals->received_bytes,
	       totals->errors, totals->drops, totals->rnrs);
}

static void print_peer(const struct av_status_query *query, const struct av_status_qp *qp)
{
	const struct av_status_process *peer = av_peer_process(query, qp);

	if (!av_is_connected(qp)) {
		printf("null");
		return;
	}
	printf("{\"qp\":%u,\"pid\":%s,\"host\":%s}", qp->dest_qp,
	       peer ? av_cell("%d", peer->pid).text : "null",
	       qp->dest_port ? "null" : av_cell("\"%s\"", av_peer_host(qp).text).text);
}

static void print_qp(const struct av_status_query *query, const struct av_status_head *head,
		     const struct av_status_qp *qp)
{
	printf("{\"number\":%u,\"type\":\"%s\",\"state\":\"%s\",\"port\":%u,\"pd\":%u,", qp->number,
	       av_name(AV_NAMES_QPTYPE, qp->type), av_name(AV_NAMES_STATE, qp->state), qp->port,
	       qp->pd);
	printf("\"device\":\"%s\",", av_device_cell(head, qp->device).text);
	printf("\"send_cq\":%u,\"recv_cq\":%u,\"srq\":%u,", qp->send_cq, qp->recv_cq, qp->srq);
	printf("\"sends\":%u,\"send_capacity\":%u,\"receives\":%u,\"receive_capacity\":%u,",
	       qp->sends, qp->send_capacity, qp->receives, qp->receive_capacity);
	print_totals(&qp->totals);
	printf(",\"last_cause\":%s,\"peer\":",
	       qp->last_cause ? av_cell("\"%s\"", av_cause_name(qp->last_cause)).text : "null");
	print_peer(query, qp);
	putchar('}');
}

static void print_region(const struct av_status_process *process,
			 const struct av_status_region *region)
{
	AV_TEXT(access, 160);

	av_text_add_name(&access, AV_NAMES_ACCESS, region->access);
	printf("{\"lkey\":%u,\"rkey\":%u,\"pd\":%u,\"address\":\"0x%" PRIx64 "\",", region->lkey,
	       region->rkey, region->pd, region->address);
	printf("\"device\":\"%s\",",
	       av_device_cell(&process->head, region->pd >> AV_PD_DEVICE_SHIFT).text);
	printf("\"length\":%" PRIu64 ",\"mapped_bytes\":%" PRIu64
	       ",\"way\":\"%s\",\"access\":\"%s\",",
	       region->length, region->mapped_bytes, av_way_to(process, region), access.data);
	if (region->reason)
		printf("\"reason\":\"%s\"}", av_reason_code(region->reason));
	else
		printf("\"reason\":null}");
}

static void print_listeners(const struct av_listing *listing, av_member_id member)
{
	unsigned count = 0;

	for (const struct av_cm_port *port = listing->listeners;
	     port < listing->listeners + listing->listener_count; port++)
		if (port->member == member)
			printf("%s{\"address\":\"%s\",\"port\":%u,\"space\":\"%s\"}",
			       count++ ? "," : "", av_cm_address_text(&port->address).text,
			       port->address.port, av_cm_space_name(port->space));
}

static void print_process(const struct av_listing *listing, const struct av_status_process *process)
{
	AV_TEXT(name, 128);

	av_text_add_json(&name, av_cell("%.15s", process->name).text);
	printf("{\"pid\":%d,\"name\":%s,\"answered\":%s,\"scif\":%s,", process->pid, name.data,
	       truth(process->answered), truth(process->has_scif));
	printf("\"host\":%s,",
	       av_in_cluster()
		       ? av_cell("\"%s\"", av_host_name(av_fabric_host(process->member)).text).text
		       : "null");
	print_totals(&process->head.totals);
	printf(",\"tolerances\":{");
	for (enum av_tolerance each = 0; each < AV_TOLERANCE_COUNT; each++)
		printf("%s\"%s\":%" PRIu64, each ? "," : "", av_tolerance_name(each),
		       process->head.tolerances[each]);
	printf("},\"listeners\":[");
	print_listeners(listing, process->member);
	printf("],\"qps\":[");
	for (uint32_t i = 0; i < process->head.qp_count; i++) {
		fputs(i ? "," : "", stdout);
		print_qp(&listing->query, &process->head, &process->qps[i]);
	}
	printf("],\"cqs\":[");
	for (uint32_t i = 0; i < process->head.cq_count; i++) {
		const struct av_status_cq *cq = &process->cqs[i];

		printf("%s{\"number\":%u,\"entries\":%u,\"capacity\":%u,\"armed\":%s,\"overrun\":%s}",
		       i ? "," : "", cq->number, cq->entries, cq->capacity, truth(cq->armed),
		       truth(cq->overrun));
	}
	printf("],\"regions\":[");
	for (uint32_t i = 0; i < process->head.region_count; i++) {
		fputs(i ? "," : "", stdout);
		print_region(process, &process->regions[i]);
	}
	printf("]}");
}

void av_print_listing_as_json(const struct av_listing *listing)
{
	printf("{\"processes\":[");
	for (size_t i = 0; i < listing->query.count; i++) {
		fputs(i ? ",\n" : "", stdout);
		print_process(listing, &listing->query.processes[i]);
	}
	puts("]}");
}
