#include "programs/cli/top_ports.h"

#include <stdio.h>

#include "diag/counters.h"
#include "topology/links.h"

#define BYTES_PER_WORD 4
#define HEADING_LINES 2

/* Outside a cluster, only the programs know their devices. NULL if none has answered. */
static const struct av_status_head *with_most_devices(const struct av_status_query *query)
{
	const struct av_status_head *most = NULL;

	for (size_t i = 0; i < query->count; i++)
		if (query->processes[i].head.device_count > (most ? most->device_count : 0))
			most = &query->processes[i].head;
	return most;
}

void av_read_port_totals(const struct av_status_query *query, struct av_port_totals *totals)
{
	const struct av_status_head *head = with_most_devices(query);
	unsigned each = av_cluster()->devices
				?: head ? AV_MIN(head->device_count, AV_MAX_DEVICES)
					: 0;

	av_counters_start();
	av_links_start();
	totals->count = each * av_host_count() > 1 ? each * av_host_count() : 0;
	for (unsigned i = 0; i < av_host_count() * AV_MAX_DEVICES; i++) {
		totals->sent[i] = BYTES_PER_WORD * av_counter_value(i + 1, AV_XMIT_BYTES);
		totals->received[i] = BYTES_PER_WORD * av_counter_value(i + 1, AV_RCV_BYTES);
	}
}

/* NULL if all is well. */
static const char *trouble_of(unsigned host, unsigned index)
{
	struct av_host_state machine = av_host_state(host);
	struct av_link_state link = av_link_state(host, index);

	if (machine.crashed || link.removed)
		return machine.crashed ? "crashed" : "removed";
	if (link.down || machine.isolated)
		return link.down ? "down" : "isolated";
	return NULL;
}

void av_print_port_rates(const struct av_status_query *query, const struct av_port_totals *before,
			 const struct av_port_totals *now, double seconds, size_t lines)
{
	unsigned each = now->count / av_host_count();

	if (!each || lines <= HEADING_LINES)
		return;
	av_print_in(AV_BOLD, "\n%-20s  %-8s  %10s  %10s\n", "DEVICE", "LINK", "SENT/s",
		    "RECEIVED/s");
	lines -= HEADING_LINES;
	for (unsigned i = 0; i < now->count && lines; i++) {
		uint64_t sent = now->sent[i] - before->sent[i];
		uint64_t received = now->received[i] - before->received[i];
		const char *trouble = trouble_of(i / each, i % each);

		if (!sent && !received && !trouble)
			continue;
		lines--;
		printf("%-20s  ", av_in_cluster()
					  ? av_port_name((av_port_id)(i + 1)).text
					  : av_device_cell(with_most_devices(query), i).text);
		av_print_in(trouble ? AV_RED : AV_PLAIN, "%-8s", trouble ?: "up");
		printf("  %10s  %10s\n", av_rate_cell(sent, seconds).text,
		       av_rate_cell(received, seconds).text);
	}
}
