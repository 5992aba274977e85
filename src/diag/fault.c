/* Matching operations against the faults of --fault. */
#include "diag/fault.h"

#include <errno.h>
#include <fnmatch.h>
#include <pthread.h>
#include <stdlib.h>

#include "diag/report.h"
#include "os/clock.h"
#include "os/settings.h"
#include "topology/hosts.h"

static struct av_fault_spec spec;
static bool invalid;
static uint64_t start_time;
static struct {
	_Atomic uint64_t matches, strikes;
} counts[AV_MAX_FAULTS];

static bool has_rank(uint64_t rank)
{
	static const char *const variables[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK",
						"SLURM_PROCID", "RANK"};

	for (size_t i = 0; i < AV_COUNT(variables); i++) {
		const char *value = getenv(variables[i]);

		if (value)
			return strtoull(value, NULL, 10) == rank;
	}
	return false;
}

static bool is_for_us(const struct av_fault *fault)
{
	return (!fault->host || fault->host == av_own_host() + 1) &&
	       (!fault->rank || has_rank(fault->rank - 1)) &&
	       (!*fault->program || !fnmatch(fault->program, program_invocation_short_name, 0));
}

static void read_setting(void)
{
	const char *text = av_settings()->fault;
	unsigned kept = 0;

	start_time = av_now();
	invalid = text && !av_fault_read(text, &spec);
	for (unsigned i = 0; !invalid && i < spec.count; i++)
		if (is_for_us(&spec.faults[i]))
			spec.faults[kept++] = spec.faults[i];
	spec.count = kept;
	spec.has_wire &= !invalid;
}

const struct av_fault_spec *av_faults(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_setting);
	return &spec;
}

int av_fault_start(void)
{
	av_faults();
	return invalid ? EINVAL : 0;
}

const struct av_wire_faults *av_wire_faults(void)
{
	return av_faults()->has_wire ? &spec.wire : NULL;
}

static uint64_t scramble(uint64_t bits)
{
	bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
	return bits ^ bits >> 31;
}

static bool matches(const struct av_fault *fault, const struct av_fault_target *target)
{
	if (fault->timed || (fault->after && av_now() - start_time < fault->after))
		return false;
	if (target->call)
		return !fnmatch(fault->call, target->call, 0);
	return fault->operations & target->operation && target->length >= fault->min_bytes &&
	       (!fault->qp || fault->qp == target->qp) &&
	       (!fault->device || fault->device == target->device);
}

static bool is_chosen(unsigned index, uint64_t *value)
{
	const struct av_fault *fault = &spec.faults[index];
	uint64_t n = atomic_fetch_add(&counts[index].matches, 1) + 1;
	uint64_t random = scramble(scramble(spec.wire.seed * AV_MAX_FAULTS + index + 1) + n);

	if ((fault->nth && n != fault->nth) || n < fault->from ||
	    (fault->every && n % fault->every) || (double)(random >> 11) * 0x1p-53 >= fault->share)
		return false;
	*value = fault->value;
	if (fault->longest > fault->value)
		*value += scramble(random) % (fault->longest - fault->value + 1);
	return !fault->times || atomic_fetch_add(&counts[index].strikes, 1) < fault->times;
}

const struct av_fault *av_fault_strikes(enum av_fault_kind kind,
					const struct av_fault_target *target, uint64_t *value)
{
	const struct av_fault *first = NULL;
	uint64_t chosen;

	for (unsigned i = 0, count = av_faults()->count; i < count; i++) {
		const struct av_fault *fault = &spec.faults[i];

		if (fault->kind == kind && matches(fault, target) && is_chosen(i, &chosen) &&
		    !first) {
			first = fault;
			*value = chosen;
		}
	}
	return first;
}

int av_fault_call(const char *call)
{
	uint64_t error;

	if (!av_fault_strikes(AV_FAULT_ERRNO, &(struct av_fault_target){.call = call}, &error))
		return 0;
	return av_fail_call(call, call, INJECTED_ERRNO, error);
}

uint64_t av_fault_transfer_delay(void)
{
	const struct av_fault_target target = {.operation = AV_FAULT_WRITE | AV_FAULT_READ,
					       .length = UINT64_MAX};
	uint64_t delay;

	return av_fault_strikes(AV_FAULT_DELAY, &target, &delay) ? delay : 0;
}
