/*
 * The schedule. Most races need one or two things to be late, and by a long way, while all else
 * goes at full speed; uniform jitter finds them slowly. PCT therefore delays at a few random points
 * of a run. We do not know a run's length, so the chance falls as 1/n: each doubling of a sequence
 * gets the same few holds. Liberties also hide each other, so each seed leaves some kinds out.
 */
#include "diag/chaos/choice.h"

#include <errno.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "diag/chaos/contender.h"
#include "diag/chaos/log.h"
#include "diag/chaos/spec.h"
#include "os/clock.h"
#include "os/fork.h"
#include "os/lock.h"
#include "os/settings.h"
#include "topology/hosts.h"

/* However long a sequence has become, one chance in this many still gets a short hold. */
#define RAREST 2048

/* From the time of a wire to that which a sleeping peer may need on a busy machine. */
static const uint64_t holds[] = {100 * AV_MICROSECOND, AV_MILLISECOND, 4 * AV_MILLISECOND,
				 12 * AV_MILLISECOND};

bool av_chaos;

static struct av_chaos_spec spec;
static uint32_t possible;
static uint64_t program;
static uint64_t salts[AV_LIBERTIES]; /* from the names, so that a new kind changes no old seed */
static bool needs_places, has_times;
static int start_error;

static struct av_lock process_lock;
static struct av_chaos_counts process_counts;

/* The finaliser of SplitMix64. */
static uint64_t mix(uint64_t a, uint64_t b)
{
	uint64_t x = a + UINT64_C(0x9e3779b97f4a7c15) * (b + 1);

	x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
	return x ^ x >> 31;
}

static uint64_t mix_text(uint64_t hash, const char *text)
{
	while (*text)
		hash = mix(hash, (unsigned char)*text++);
	return hash;
}

static void in_child(void)
{
	process_lock = (struct av_lock){0};
	process_counts = (struct av_chaos_counts){0};
	av_chaos_places_forget();
	av_chaos_log_forget();
	av_contender_forget();
}

static void read_setting(void)
{
	static const struct av_fork_handlers handlers = {.child = in_child};
	const char *text = av_settings()->chaos;

	if (!text)
		return;
	if (!av_chaos_read(text, &spec)) {
		start_error = EINVAL;
		return;
	}
	av_on_fork(AV_FORK_CHAOS, &handlers);
	av_chaos_log_start();
	program = mix_text(av_own_host(), program_invocation_short_name);
	for (enum av_liberty kind = AV_LATE_START; kind < AV_LIBERTIES; kind++)
		salts[kind] = mix_text(0, av_liberties[kind].name);
	possible = spec.kinds;
	needs_places = av_chaos_logging;
	for (unsigned i = 0; i < spec.rule_count; i++) {
		possible |= AV_LIBERTY_BIT(spec.rules[i].kind);
		needs_places |= *spec.rules[i].labels != '\0';
		has_times |= spec.rules[i].hold != 0;
	}
	av_chaos = true;
}

int av_chaos_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_setting);
	return start_error;
}

bool av_chaos_has(enum av_liberty kind)
{
	return possible & AV_LIBERTY_BIT(kind);
}

bool av_chaos_has_times(void)
{
	return has_times;
}

/* Addresses differ between runs, so a sequence is known by the order of its first use. */
struct av_chance av_chaos_chance(struct av_chaos_counts *counts, const void *site, const char *name)
{
	unsigned i = 0;

	while (i < counts->used &&
	       (counts->sequences[i].site != site || counts->sequences[i].name != name))
		i++;
	if (i == AV_CHAOS_SEQUENCES) {
		i--;
	} else if (i == counts->used) {
		counts->sequences[i].site = site;
		counts->sequences[i].name = name;
		counts->used++;
	}
	return (struct av_chance){
		.sequence =
			counts->owner ? mix(mix_text(counts->owner, name), i) : mix_text(0, name),
		.count = counts->sequences[i].count++,
		.place = needs_places ? av_chaos_place(site, name) : NULL,
	};
}

static const struct av_chaos_rule *rule_for(enum av_liberty kind,
					    const struct av_chaos_place *place)
{
	for (const struct av_chaos_rule *rule = spec.rules; rule < spec.rules + spec.rule_count;
	     rule++)
		if (rule->kind == kind &&
		    av_chaos_labels_match(rule->labels, place ? place->labels : ""))
			return rule;
	return NULL;
}

/* About so many holds come in each doubling of a sequence. */
static unsigned density(enum av_liberty kind)
{
	static const unsigned densities[] = {0, 1, 2, 4};
	unsigned chosen = densities[mix(spec.seed, salts[kind]) % AV_COUNT(densities)];

	return !chosen && spec.named & AV_LIBERTY_BIT(kind) ? 1 : chosen;
}

static uint64_t seeded_hold(enum av_liberty kind, uint32_t count, uint64_t bits)
{
	uint64_t often = density(kind), hold = holds[mix(bits, 1) % AV_COUNT(holds)];

	if (!often)
		return 0;
	if (mix(bits, 2) % (count + often + 1) >= often)
		return mix(bits, 3) % RAREST ? 0 : holds[0];
	return hold + mix(bits, 4) % hold;
}

bool av_chaos_takes(enum av_liberty kind, const struct av_chance *chance, struct av_choice *choice)
{
	if (!av_chaos_has(kind))
		return false;
	const struct av_chaos_rule *rule = rule_for(kind, chance->place);
	uint64_t process = mix(mix(spec.seed, program), av_fork_generation);
	uint64_t bits = mix(mix(mix(process, chance->sequence), chance->count), salts[kind]);
	uint64_t hold = 0;

	if (rule && rule->hold)
		hold = rule->hold;
	else if (rule || spec.kinds & AV_LIBERTY_BIT(kind))
		hold = seeded_hold(kind, chance->count, bits);
	if (!hold)
		return false;
	*choice = (struct av_choice){hold, bits};
	av_chaos_log(kind, AV_FACT_TAKEN, chance->place, NULL);
	return true;
}

uint64_t av_chaos_hold(enum av_liberty kind, const void *site, const char *name)
{
	struct av_choice choice;

	if (!av_chaos_has(kind))
		return 0;
	av_lock(&process_lock);
	struct av_chance chance = av_chaos_chance(&process_counts, site, name);

	av_unlock(&process_lock);
	return av_chaos_takes(kind, &chance, &choice) ? choice.hold : 0;
}

bool av_chaos_applies(enum av_liberty kind, const char *name)
{
	if (!av_chaos_has(kind))
		return false;
	const struct av_chaos_place *place = needs_places ? av_chaos_place(NULL, name) : NULL;
	bool applies = spec.kinds & AV_LIBERTY_BIT(kind) || rule_for(kind, place);

	if (applies)
		av_chaos_log(kind, AV_FACT_TAKEN, place, NULL);
	return applies;
}

void av_chaos_sleep(uint64_t hold)
{
	struct timespec pause = av_timespec(hold);
	int saved = errno;

	if (hold)
		syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &pause, NULL);
	errno = saved;
}
