/*
 * Delta debugging in three rounds. First whole kinds are taken away, and then the places at which
 * the rest were taken; the seed decides as before wherever a liberty remains. Last, what is left is
 * taken every time and for longer, so that the replay depends on neither the seed nor the machine's
 * load.
 */
#include "programs/cli/explore/shrink.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "programs/cli/explore/taken.h"

/* A race may also need luck with the threads, so one run that passes proves little. */
#define TRIES 3
#define REPLAYS 10
#define REPLAYS_OF_A_HANG 3 /* each takes the whole timeout */

struct word {
	enum av_liberty kind;
	const char *labels;
};

struct setting {
	struct word *words;
	size_t count;
	const char *hold; /* as "=20ms", or empty */
	bool brief;       /* a place is only its innermost line */
};

struct shrinker {
	struct av_trials *trials;
	struct av_finding *finding;
};

/* Leaves out the words from `from` up to `to`. */
static char *spell(const struct shrinker *shrinker, const struct setting *setting, size_t from,
		   size_t to)
{
	char *text = NULL;
	size_t size;
	FILE *stream = av_must_have(open_memstream(&text, &size));

	fprintf(stream, "%lu%s", shrinker->finding->seed,
		to - from == setting->count ? ",none" : "");
	for (size_t i = 0; i < setting->count; i++) {
		const char *labels = setting->words[i].labels;
		size_t length =
			setting->brief && *labels ? 1 + strcspn(labels + 1, "@") : strlen(labels);

		if (i < from || i >= to)
			fprintf(stream, ",%s%.*s%s", av_liberties[setting->words[i].kind].name,
				(int)length, labels, setting->hold);
	}
	fclose(stream);
	return av_must_have(text);
}

/* A hold can make a run slow, so a timeout counts only if that is what was found. */
static bool fails_alike(const struct shrinker *shrinker, const struct av_trial *trial)
{
	return av_trial_failed(trial) && (!trial->hung || shrinker->finding->trial.hung);
}

/* Runs until so many have failed, or so many have not. Keeps the last failure, and counts them. */
static unsigned sample(const struct shrinker *shrinker, const char *chaos, unsigned most_failures,
		       unsigned most_passes, unsigned *runs, struct av_trial *failure)
{
	struct av_trials *trials = shrinker->trials;
	unsigned failures = 0, most_runs = AV_MAX(most_failures, most_passes);

	for (*runs = 0;
	     failures < most_failures && *runs - failures < most_passes && *runs < most_runs;
	     ++*runs) {
		while (av_trials_running() < AV_MIN(trials->jobs, most_runs - *runs))
			av_trial_launch(trials, chaos, NULL);
		struct av_trial trial = av_trial_await(trials);
		bool failed = fails_alike(shrinker, &trial);

		av_trial_free(failed ? failure : &trial);
		if (failed)
			*failure = trial;
		failures += failed;
	}
	av_trials_cancel();
	return failures;
}

static void adopt(const struct shrinker *shrinker, struct av_trial *failure)
{
	av_trial_free(&shrinker->finding->trial);
	shrinker->finding->trial = *failure;
	*failure = (struct av_trial){0};
}

static bool fails_without(const struct shrinker *shrinker, const struct setting *setting,
			  size_t from, size_t to)
{
	char *chaos = spell(shrinker, setting, from, to);
	struct av_trial failure = {0};
	unsigned runs;

	av_progress("seed %lu fails; shrinking: %zu left, run %lu", shrinker->finding->seed,
		    setting->count, shrinker->trials->count);
	bool failed = sample(shrinker, chaos, 1, TRIES, &runs, &failure);

	if (failed)
		adopt(shrinker, &failure);
	free(chaos);
	return failed;
}

/* From the end, so that the plainer liberties stay. One word always does. */
static void minimise(const struct shrinker *shrinker, struct setting *setting)
{
	for (size_t chunk = setting->count; chunk > 1;) {
		chunk = (chunk + 1) / 2;
		for (size_t to = setting->count, from; to; to = from) {
			from = to - AV_MIN(to, chunk);
			if (to - from == setting->count ||
			    !fails_without(shrinker, setting, from, to))
				continue;
			memmove(&setting->words[from], &setting->words[to],
				(setting->count - to) * sizeof(*setting->words));
			setting->count -= to - from;
		}
	}
}

static struct setting setting_of(const struct av_taken_list *taken, bool with_places)
{
	struct setting setting = {av_must_have(calloc(taken->count + 1, sizeof(struct word))),
				  .hold = ""};

	for (const struct av_taken *item = taken->items; item < taken->items + taken->count; item++)
		if (with_places || item == taken->items || item[-1].kind != item->kind)
			setting.words[setting.count++] =
				(struct word){item->kind, with_places ? item->labels : ""};
	return setting;
}

static size_t count_taken(const struct av_trial *trial)
{
	struct av_taken_list taken = av_taken_read(trial->log);

	av_taken_free(&taken);
	return taken.count;
}

/* Adopts the value if it fails more often than the best so far, with at most so many liberties. */
static void try_replay(const struct shrinker *shrinker, char *chaos, size_t most_taken)
{
	struct av_finding *finding = shrinker->finding;
	unsigned wanted = finding->replays, runs;
	struct av_trial failure = {0};

	av_progress("seed %lu fails; trying a replay, run %lu", finding->seed,
		    shrinker->trials->count);
	unsigned failures =
		sample(shrinker, chaos, wanted, wanted - finding->failures, &runs, &failure);

	if (failures > finding->failures && count_taken(&failure) <= most_taken) {
		adopt(shrinker, &failure);
		finding->failures = failures;
	}
	av_trial_free(&failure);
	free(chaos);
}

static void make_reliable(const struct shrinker *shrinker, const struct setting *seeded)
{
	static const char *const holds[] = {"=20ms", "=2ms", "=100ms"};
	struct av_finding *finding = shrinker->finding;
	char *as_found = av_must_have(strdup(finding->trial.chaos));
	struct setting setting = *seeded;

	setting.words = av_must_have(calloc(seeded->count + 1, sizeof(struct word)));
	for (size_t i = 0; i < AV_COUNT(holds) && seeded->count && !finding->failures; i++) {
		memcpy(setting.words, seeded->words, seeded->count * sizeof(struct word));
		setting.count = seeded->count;
		setting.hold = holds[i];
		if (!fails_without(shrinker, &setting, 0, 0))
			continue;
		minimise(shrinker, &setting);
		/* A line that several callers share names more places than were asked for. */
		for (int brief = 1; brief >= 0 && finding->failures < finding->replays; brief--) {
			setting.brief = brief;
			try_replay(shrinker, spell(shrinker, &setting, 0, 0),
				   brief ? setting.count : SIZE_MAX);
		}
	}
	if (finding->failures < finding->replays)
		try_replay(shrinker, as_found, SIZE_MAX);
	else
		free(as_found);
	free(setting.words);
}

void av_shrink(struct av_trials *trials, struct av_finding *finding)
{
	const struct shrinker shrinker = {trials, finding};
	struct av_taken_list taken = av_taken_read(finding->trial.log);
	struct setting setting = setting_of(&taken, false);

	if (fails_without(&shrinker, &setting, 0, setting.count))
		setting.count = 0;
	minimise(&shrinker, &setting);
	av_taken_free(&taken);
	taken = av_taken_read(finding->trial.log);
	if (taken.count <= AV_CHAOS_MAX_RULES) {
		free(setting.words);
		setting = setting_of(&taken, true);
		minimise(&shrinker, &setting);
	}
	finding->replays = finding->trial.hung ? REPLAYS_OF_A_HANG : REPLAYS;
	make_reliable(&shrinker, &setting);
	free(setting.words);
	av_taken_free(&taken);
}

void av_trace_finding(struct av_trials *trials, struct av_finding *finding, const char *path)
{
	for (unsigned i = 0; i < TRIES && !finding->trace; i++) {
		av_progress("seed %lu fails; recording a timeline", finding->seed);
		av_trial_launch(trials, finding->trial.chaos, path);

		struct av_trial trial = av_trial_await(trials);

		finding->trace = trial.traced ? path : NULL;
		av_trial_free(&trial);
	}
}
