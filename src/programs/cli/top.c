/* `anyverbs top`: each process's rates, from one status query to the next. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "os/clock.h"
#include "programs/cli/command.h"
#include "programs/cli/top_ports.h"

#define SHORTEST_SECONDS 0.01
#define LONGEST_SECONDS 86400
#define SPARE_ROWS 3
#define CLEAR_SCREEN "\033[H\033[J"

struct row {
	const struct av_status_process *process;
	struct av_totals news;
};

static struct row row_of(const struct av_status_process *process,
			 const struct av_status_query *before)
{
	struct row row = {process, process->head.totals};

	for (const struct av_status_process *old = before->processes;
	     old < before->processes + before->count; old++) {
		if (old->member != process->member)
			continue;
		if (!old->answered || !process->answered)
			return (struct row){.process = process};
		row.news.requests -= old->head.totals.requests;
		row.news.sent_bytes -= old->head.totals.sent_bytes;
		row.news.read_bytes -= old->head.totals.read_bytes;
		row.news.received_bytes -= old->head.totals.received_bytes;
		row.news.errors -= old->head.totals.errors;
	}
	return row;
}

static uint64_t traffic_of(const struct row *row)
{
	return row->news.sent_bytes + row->news.read_bytes + row->news.received_bytes;
}

static int busiest_first(const void *first, const void *second)
{
	const struct row *a = first, *b = second;

	if (traffic_of(a) != traffic_of(b))
		return traffic_of(a) < traffic_of(b) ? 1 : -1;
	return a->process->pid - b->process->pid;
}

/* A column that appears only in a cluster. */
static struct av_cell host_column(const char *text)
{
	return av_in_cluster() ? av_cell("%-7s  ", text) : (struct av_cell){""};
}

static void print_row(const struct row *row, double seconds)
{
	const struct av_status_process *process = row->process;
	const struct av_totals *totals = &process->head.totals;

	printf("%7d  %s%-15s  ", process->pid,
	       host_column(av_host_name(av_fabric_host(process->member)).text).text,
	       av_name_cell(process).text);
	if (!process->answered) {
		av_print_in(AV_YELLOW, "does not answer; it may be stopped\n");
		return;
	}
	printf("%5u  %10.0f  %10s  %10s  %10s  ", process->head.qp_count,
	       (double)row->news.requests / seconds,
	       av_rate_cell(row->news.sent_bytes, seconds).text,
	       av_rate_cell(row->news.read_bytes, seconds).text,
	       av_rate_cell(row->news.received_bytes, seconds).text);
	av_print_in(row->news.errors ? AV_RED : AV_PLAIN, "%6" PRIu64, totals->errors);
	printf("  %6" PRIu64 "  %6" PRIu64 "\n", totals->drops, totals->rnrs);
}

/* Returns how many lines of the screen are left. */
static size_t print_processes(const struct av_status_query *before,
			      const struct av_status_query *now)
{
	struct row *rows = calloc(now->count + 1, sizeof(*rows));
	size_t shown = rows ? now->count : 0, room = SIZE_MAX;
	struct winsize screen;

	for (size_t i = 0; i < shown; i++)
		rows[i] = row_of(&now->processes[i], before);
	if (rows)
		qsort(rows, shown, sizeof(*rows), busiest_first);
	if (!ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen) && screen.ws_row > SPARE_ROWS) {
		fputs(CLEAR_SCREEN, stdout);
		room = (size_t)screen.ws_row - SPARE_ROWS;
		shown = AV_MIN(shown, room);
	}
	av_print_in(AV_BOLD, "%7s  %s%-15s  %5s  %10s  %10s  %10s  %10s  %6s  %6s  %6s\n", "PID",
		    host_column("HOST").text, "NAME", "QPS", "REQUESTS/s", "SENT/s", "READ/s",
		    "RECEIVED/s", "ERRORS", "DROPS", "RNRS");
	for (size_t i = 0; i < shown; i++)
		print_row(&rows[i], (double)(now->time - before->time) / AV_SECOND);
	if (shown < now->count)
		printf("and %zu more\n", now->count - shown);
	free(rows);
	return room - shown;
}

static int watch(double seconds, uint64_t frames)
{
	struct timespec pause = av_timespec((uint64_t)(seconds * AV_SECOND));
	static struct av_port_totals ports_before, ports_now;
	struct av_status_query before, now;

	if (!av_view_fabric(&before, false))
		return AV_EXIT_USAGE;
	av_read_port_totals(&before, &ports_before);
	for (; frames && !fflush(stdout); frames--) {
		nanosleep(&pause, NULL);
		if (!av_view_fabric(&now, false))
			break;
		av_read_port_totals(&now, &ports_now);

		size_t room = print_processes(&before, &now);

		av_print_port_rates(&now, &ports_before, &ports_now,
				    (double)(now.time - before.time) / AV_SECOND, room);
		ports_before = ports_now;
		av_status_query_free(&before);
		before = now;
	}
	av_status_query_free(&before);
	return frames ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int top(int argc, char **argv)
{
	static const struct option options[] = {
		{"interval", required_argument, NULL, 'i'},
		{"count", required_argument, NULL, 'c'},
		{"fabric", required_argument, NULL, 'f'},
		{"group", required_argument, NULL, 'g'},
		{0},
	};
	uint64_t frames = UINT64_MAX;
	double seconds = 1;
	char *end;

	for (int option; (option = av_next_option(argc, argv, options)) != -1;) {
		if (option == 'i') {
			seconds = strtod(optarg, &end);
			if (*end || !(seconds >= SHORTEST_SECONDS && seconds <= LONGEST_SECONDS))
				return av_usage_error(
					"--interval takes from 0.01 to 86400 seconds, not \"%s\"",
					optarg);
		} else if (option == 'c') {
			frames = strtoull(optarg, &end, 10);
			if (*end || *optarg < '1' || *optarg > '9')
				return av_usage_error(
					"--count takes a number from 1 on, not \"%s\"", optarg);
		} else {
			setenv(option == 'f' ? "ANYVERBS_FABRIC" : "ANYVERBS_GROUP", optarg, 1);
		}
	}
	if (optind < argc)
		return av_usage_error("unexpected argument \"%s\"", argv[optind]);
	return watch(seconds, frames);
}

AV_COMMAND(
	top, .arguments = "[OPTION]...", .summary = "show live rates and errors",
	.help = "Shows each process's requests and bytes per second, the busiest first, with its\n"
		"totals of failed requests, dropped messages and receiver-not-ready retries.\n"
		"A WRITE or a READ counts for its requester only. With several devices, a second\n"
		"table shows those that are busy or down. Ctrl-C ends it.\n"
		"\n"
		"Options:\n"
		"  --interval SECONDS  the time between two tables; default 1\n"
		"  --count N           end after N tables\n"
		"  --fabric DIR        look at that fabric\n"
		"  --group GROUP       look at the fabric of that group\n",
	.main = top);
