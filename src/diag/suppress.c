/*
 * Names are slow to find, and a suppressed finding may come with every request: verdicts are kept.
 */
#include "diag/suppress.h"

#include <errno.h>
#include <pthread.h>

#include "diag/suppress_file.h"
#include "os/scratch.h"
#include "os/settings.h"

#define VERDICTS 1024
#define SUPPRESSED UINT64_C(1)

static struct av_suppressions suppressions;
static int start_error;
/* A hash of the code and the stack, with SUPPRESSED in its lowest bit. */
static _Atomic uint64_t verdicts[VERDICTS];

static void read_file(void)
{
	const char *path = av_settings()->suppress;

	if (path && !av_suppressions_read(path, &suppressions))
		start_error = EINVAL;
}

int av_suppress_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_file);
	return start_error;
}

static bool judge(enum av_cause_code code, const void *site)
{
	AV_SCRATCH(struct av_place, place, 1);
	bool resolved = false;

	for (size_t i = 0; i < suppressions.count; i++) {
		if (!av_suppression_has_code(&suppressions.lines[i], code))
			continue;
		if (!resolved)
			av_site_resolve(site, place);
		resolved = true;
		if (av_suppression_has_place(&suppressions.lines[i], place))
			return true;
	}
	return false;
}

bool av_suppressed(const struct av_report *report)
{
	if (av_suppress_start() || !suppressions.count)
		return false;

	uint64_t hash =
		(av_site_hash(report->site) + report->cause->code) * UINT64_C(0x9e3779b97f4a7c15);
	_Atomic uint64_t *slot = &verdicts[(hash >> 32) % VERDICTS];
	uint64_t verdict = av_load(slot);

	if (!verdict || (verdict ^ hash) & ~SUPPRESSED) {
		verdict = (hash & ~SUPPRESSED) | judge(report->cause->code, report->site);
		av_store(slot, verdict);
	}
	return verdict & SUPPRESSED;
}
