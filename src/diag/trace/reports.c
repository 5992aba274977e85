/* Marks each message that is shown, with its text, on the track "messages". */
#include "diag/trace/reports.h"

#include "diag/site.h"
#include "diag/trace/trace.h"
#include "diag/wording.h"
#include "os/scratch.h"

#define PART_SIZE 1000

void av_trace_report(const struct av_report *report)
{
	static const char *const severities[] = {
		[AV_ERROR] = "error", [AV_WARNING] = "warning", [AV_NOTE] = "note"};

	if (!av_tracing)
		return;

	enum av_cause_code code = report->cause->code;
	const struct av_wording *wording = av_wording_of(code);
	AV_SCRATCH(char, parts, 2 * PART_SIZE);
	struct av_text cause = av_text_in(parts, PART_SIZE);
	struct av_text fix = av_text_in(parts + PART_SIZE, PART_SIZE);
	AV_TEXT(name, 64);

	av_text_add(&name, "%s[%s]", severities[report->severity], av_cause_name(code));
	if (wording)
		av_text_add_wording(&cause, wording->cause, code, report->cause, report->subject);
	if (report->evidence && *report->evidence)
		av_text_add_line(&cause, "%s", report->evidence);
	if (report->fix)
		av_text_add(&fix, "%s", report->fix);
	else if (wording && wording->fix)
		av_text_add_wording(&fix, wording->fix, code, report->cause, report->subject);

	const struct av_trace_detail details[] = {{"what", .text = report->what},
						  {"cause", .text = cause.data},
						  {"fix", .text = fix.data}};

	av_trace(&(struct av_trace_event){AV_TRACE_INSTANT, AV_TRACK_MESSAGES,
					  .own_name = name.data, .site = av_site_keep(report->site),
					  .details = details, .detail_count = AV_COUNT(details)});
}
