/* `anyverbs ps`: the processes of the fabric, and what each holds. */
#include "programs/cli/ps.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "diag/names.h"
#include "memory/machine.h"
#include "memory/region/reason.h"
#include "os/settings.h"
#include "programs/cli/command.h"

#define USUAL_ROWS 20U

static uint32_t most_rows = USUAL_ROWS;

const char *av_way_to(const struct av_status_process *process,
		      const struct av_status_region *region)
{
	static struct av_machine ways;
	static bool probed;
	uint32_t mode = process->head.memory_mode;

	if (region->mapped_bytes)
		return "mapped";
	if (!probed)
		ways = av_probe_machine();
	probed = true;
	return mode != AV_MEMORY_COPY && (!ways.no_attach ||
					  (ways.attach_on_request && mode == AV_MEMORY_ATTACH))
		       ? "attach"
		       : "copy";
}

bool av_is_connected(const struct av_status_qp *qp)
{
	return qp->type != IBV_QPT_UD && qp->dest_qp;
}

const struct av_status_process *av_peer_process(const struct av_status_query *query,
						const struct av_status_qp *qp)
{
	union ibv_gid gid;

	memcpy(&gid, qp->dest_gid, sizeof(gid));

	av_member_id owner =
		qp->dest_port || av_cluster_port_at(&gid)
			? av_block_owner((qp->dest_qp & AV_NUMBER_MASK) / AV_NUMBERS_PER_BLOCK)
			: 0;

	for (size_t i = 0; owner && i < query->count; i++)
		if (query->processes[i].member == owner)
			return &query->processes[i];
	return NULL;
}

struct av_cell av_peer_host(const struct av_status_qp *qp)
{
	union ibv_gid gid;

	memcpy(&gid, qp->dest_gid, sizeof(gid));
	return av_cell("%s", qp->dest_port ? "" : av_gid_text(&gid).text);
}

static struct av_cell peer_cell(const struct av_status_query *query, const struct av_status_qp *qp)
{
	const struct av_status_process *peer = av_peer_process(query, qp);

	if (!av_is_connected(qp))
		return av_cell("-");
	if (peer)
		return av_cell("0x%06x pid %d%s", qp->dest_qp, peer->pid, av_host_cell(peer).text);
	return av_cell("0x%06x %s", qp->dest_qp, qp->dest_port ? "gone" : av_peer_host(qp).text);
}

static void print_rest(uint32_t count)
{
	if (count > most_rows)
		printf("  and %u more; --all lists them\n", count - most_rows);
}

/* A column that appears only with several devices. index is UINT_MAX for its heading. */
static struct av_cell device_column(const struct av_status_process *process, unsigned index)
{
	if (process->head.device_count < 2)
		return (struct av_cell){""};
	return av_cell("%-10s  ",
		       index == UINT_MAX ? "DEVICE" : av_device_cell(&process->head, index).text);
}

static void print_qps(const struct av_status_query *query, const struct av_status_process *process)
{
	int peer_width = av_in_cluster() ? 30 : 20;

	if (process->head.qp_count)
		printf("  %-8s  %-4s  %-5s  %s%-*s  %9s  %9s  %6s  %5s  %5s  %s\n", "QP", "TYPE",
		       "STATE", device_column(process, UINT_MAX).text, peer_width, "PEER", "SENDS",
		       "RECEIVES", "ERRORS", "DROPS", "RNRS", "LAST CAUSE");
	for (uint32_t i = 0; i < AV_MIN(process->head.qp_count, most_rows); i++) {
		const struct av_status_qp *qp = &process->qps[i];
		bool failed = qp->state == IBV_QPS_ERR || qp->state == IBV_QPS_SQE;

		printf("  0x%06x  %-4s  ", qp->number, av_name(AV_NAMES_QPTYPE, qp->type));
		av_print_in(failed ? AV_RED : AV_PLAIN, "%-5s", av_name(AV_NAMES_STATE, qp->state));
		printf("  %s%-*s  %9s  %9s  %6" PRIu64 "  %5" PRIu64 "  %5" PRIu64 "  %s\n",
		       device_column(process, qp->device).text, peer_width,
		       peer_cell(query, qp).text,
		       av_cell("%u/%u", qp->sends, qp->send_capacity).text,
		       av_cell("%s%u/%u", qp->srq ? "SRQ " : "", qp->receives, qp->receive_capacity)
			       .text,
		       qp->totals.errors, qp->totals.drops, qp->totals.rnrs,
		       qp->last_cause ? av_cause_name(qp->last_cause) : "-");
	}
	print_rest(process->head.qp_count);
}

static void print_cqs(const struct av_status_process *process)
{
	if (process->head.cq_count)
		printf("  %-8s  %13s  %s\n", "CQ", "ENTRIES", "STATE");
	for (uint32_t i = 0; i < AV_MIN(process->head.cq_count, most_rows); i++) {
		const struct av_status_cq *cq = &process->cqs[i];

		printf("  %-8u  %13s  ", cq->number,
		       av_cell("%u/%u", cq->entries, cq->capacity).text);
		av_print_in(cq->overrun ? AV_RED : AV_PLAIN, "%s",
			    cq->overrun ? "overrun"
			    : cq->armed ? "armed"
					: "-");
		putchar('\n');
	}
	print_rest(process->head.cq_count);
}

static void print_regions(const struct av_status_process *process)
{
	if (process->head.region_count)
		printf("  %-10s  %-10s  %-14s  %9s  %-11s  %s%s\n", "LKEY", "RKEY", "ADDRESS",
		       "LENGTH", "WAY", device_column(process, UINT_MAX).text, "ACCESS");
	for (uint32_t i = 0; i < AV_MIN(process->head.region_count, most_rows); i++) {
		const struct av_status_region *region = &process->regions[i];
		bool partly = region->mapped_bytes && region->mapped_bytes < region->length;
		struct av_cell way =
			partly ? av_cell("mapped %u%%",
					 (unsigned)(region->mapped_bytes * 100 / region->length))
			       : av_cell("%s", av_way_to(process, region));
		AV_TEXT(access, 160);

		av_text_add_name(&access, AV_NAMES_ACCESS, region->access);
		printf("  0x%08x  0x%08x  0x%012" PRIx64 "  %9s  %-11s  %s%s\n", region->lkey,
		       region->rkey, region->address,
		       region->length == SIZE_MAX ? "all" : av_size_cell(region->length).text,
		       way.text, device_column(process, region->pd >> AV_PD_DEVICE_SHIFT).text,
		       access.data);
		if (region->reason)
			printf("    not mapped: %s\n", av_reason_text(region->reason));
	}
	print_rest(process->head.region_count);
}

static void print_process(const struct av_listing *listing, const struct av_status_process *process)
{
	av_print_in(AV_BOLD, "pid %d %s%s", process->pid, av_name_cell(process).text,
		    av_host_cell(process).text);
	if (!process->answered)
		av_print_in(AV_YELLOW, "  does not answer; it may be stopped");
	puts(process->has_scif ? "  (SCIF)" : "");
	for (const struct av_cm_port *port = listing->listeners;
	     port < listing->listeners + listing->listener_count; port++)
		if (port->member == process->member)
			printf("  listening on %s (%s)\n", av_cm_address_text(&port->address).text,
			       av_cm_space_name(port->space));
	print_qps(&listing->query, process);
	print_cqs(process);
	print_regions(process);
}

static void note_listener(const struct av_cm_port *port, void *argument)
{
	struct av_listing *listing = argument;
	struct av_cm_port *more = port->listening
					  ? reallocarray(listing->listeners,
							 listing->listener_count + 1, sizeof(*more))
					  : NULL;

	if (more) {
		listing->listeners = more;
		more[listing->listener_count++] = *port;
	}
}

static int ps(int argc, char **argv)
{
	static const struct option options[] = {
		{"json", no_argument, NULL, 'j'},
		{"all", no_argument, NULL, 'a'},
		{"fabric", required_argument, NULL, 'f'},
		{"group", required_argument, NULL, 'g'},
		{0},
	};
	struct av_listing listing = {0};
	bool json = false;

	for (int option; (option = av_next_option(argc, argv, options)) != -1;) {
		json |= option == 'j';
		if (option == 'a')
			most_rows = UINT32_MAX;
		if (option == 'f' || option == 'g')
			setenv(option == 'f' ? "ANYVERBS_FABRIC" : "ANYVERBS_GROUP", optarg, 1);
	}
	if (optind < argc)
		return av_usage_error("unexpected argument \"%s\"", argv[optind]);
	if (!av_view_fabric(&listing.query, true))
		return AV_EXIT_USAGE;
	av_cm_each_port(0, note_listener, &listing);
	if (json)
		av_print_listing_as_json(&listing);
	else if (!listing.query.count)
		puts("No process is using the device.");
	for (size_t i = 0; !json && i < listing.query.count; i++) {
		fputs(i ? "\n" : "", stdout);
		print_process(&listing, &listing.query.processes[i]);
	}
	free(listing.listeners);
	av_status_query_free(&listing.query);
	return EXIT_SUCCESS;
}

AV_COMMAND(ps, .arguments = "[OPTION]...",
	   .summary = "list processes, listeners, QPs, CQs and regions",
	   .help = "Lists each process that uses the device, with its rdma_cm listeners, QPs, CQs\n"
		   "and regions. SENDS is the slots in use, and RECEIVES those that wait for a\n"
		   "message. WAY is how peers reach a region: mapped is the fastest, then attach,\n"
		   "then copy. The largest regions come first, each with the reason if it is not\n"
		   "mapped. The programs need no option, and go on running.\n"
		   "\n"
		   "Options:\n"
		   "  --json         print one JSON object, with everything\n"
		   "  --all          list more than 20 objects of each kind\n"
		   "  --fabric DIR   look at that fabric\n"
		   "  --group GROUP  look at the fabric of that group\n",
	   .main = ps);
