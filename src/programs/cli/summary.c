/* The closing lines of --summary and --require-traffic. */
#include "programs/cli/summary.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>

#include "diag/text.h"
#include "os/say.h"

const struct av_summary *av_create_summary(struct av_run_file *file, const char *option)
{
	if (!av_run_file_create(file, option, sizeof(struct av_summary)))
		return NULL;

	void *summary = mmap(NULL, sizeof(struct av_summary), PROT_READ, MAP_SHARED, file->fd, 0);

	if (summary != MAP_FAILED)
		return summary;
	av_say(AV_ERROR, "%s cannot map its temporary file: %m", option);
	return NULL;
}

static void add_count(struct av_text *text, const char *before, uint64_t count, const char *noun)
{
	av_text_add(text, "%s%" PRIu64 " %s%s", before, count, noun, av_plural(count));
}

/* 100 and 0 mean all and none, so neither is reached by rounding. */
static unsigned percent(uint64_t part, uint64_t whole)
{
	unsigned rounded = (unsigned)(100.0 * (double)part / (double)whole + 0.5);

	return !part || part == whole ? rounded : AV_MIN(AV_MAX(rounded, 1U), 99U);
}

/* A copy that was tried again counts twice among the unmapped bytes, and a failed one once. */
static void add_shares(struct av_text *text, const struct av_summary *summary, uint64_t bytes)
{
	uint64_t wire = AV_MIN(av_summary_total(summary, AV_SUM_WIRE_BYTES), bytes);
	uint64_t unmapped = AV_MIN(av_summary_total(summary, AV_SUM_UNMAPPED_BYTES), bytes - wire);

	av_text_add(text, " (%u%% mapped", percent(bytes - wire - unmapped, bytes));
	if (wire)
		av_text_add(text, ", %u%% on the wire", percent(wire, bytes));
	av_text_add(text, ")");
}

void av_print_summary(const struct av_summary *summary)
{
	uint64_t processes = av_summary_total(summary, AV_SUM_PROCESSES);
	uint64_t requests = av_summary_total(summary, AV_SUM_REQUESTS);
	uint64_t receives = av_summary_total(summary, AV_SUM_RECEIVES);
	uint64_t bytes = av_summary_total(summary, AV_SUM_REQUEST_BYTES);
	AV_TEXT(line, 512);

	av_text_add(&line, "%" PRIu64 " process%s", processes, processes == 1 ? "" : "es");
	add_count(&line, ", ", av_summary_total(summary, AV_SUM_QPS), "QP");
	add_count(&line, ", ", requests, "request");
	av_text_add(&line, " of ");
	av_text_add_size(&line, bytes);
	if (bytes)
		add_shares(&line, summary, bytes);
	add_count(&line, ", ", receives, "receive");
	av_text_add(&line, " of ");
	av_text_add_size(&line, av_summary_total(summary, AV_SUM_RECEIVED_BYTES));
	add_count(&line, ", ", av_summary_total(summary, AV_SUM_ERRORS), "error");
	if (!requests && !receives && av_summary_total(summary, AV_SUM_TARGETS))
		av_text_add(&line, "; it served the requests of other programs");
	fprintf(stderr, "anyverbs: summary: %s\n", line.data);
}

bool av_require_traffic(const struct av_summary *summary)
{
	const char *reason = "no process opened the device";

	if (av_summary_has_traffic(summary))
		return true;
	if (av_summary_total(summary, AV_SUM_ERRORS))
		reason = "every request failed";
	else if (av_summary_total(summary, AV_SUM_QPS))
		reason = "QPs were created, but nothing was sent or received";
	else if (av_summary_total(summary, AV_SUM_PROCESSES))
		reason = "the device was opened, but nothing was sent or received";
	av_say(AV_ERROR,
	       "--require-traffic: %s. The program may have skipped its RDMA part, or used another transport",
	       reason);
	return false;
}

void av_pass_summary_up(const struct av_summary *summary)
{
	av_summary_open();
	for (enum av_sum sum = 0; sum < AV_SUMS; sum++)
		av_sum(sum, av_summary_total(summary, sum));
}
