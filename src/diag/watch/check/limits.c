/* What this device allows and hardware would refuse. */
#include <sys/resource.h>
#include <unistd.h>

#include "diag/site.h"
#include "diag/watch/check/state.h"
#include "os/capability.h"

/* A ConnectX builds each request from 64-byte blocks: its headers, then buffers or data. */
enum connectx {
	MAX_SGE = 30,
	MAX_SRQ_SGE = 31,
	MAX_SEND_BLOCKS = 32768,
	BLOCK = 64,
	SEGMENT = 16,
	INLINE_HEADER = 4,
};

static uint64_t locked_bytes; /* under av_device_lock */
static _Atomic bool limits_were_queried;

/* The kernel counts the pages of each region, even where regions overlap. */
static uint64_t pinned_bytes(const struct av_object *object)
{
	const struct av_mr *mr = av_container(object, struct av_mr, object);
	uint64_t page = (uint64_t)getpagesize();

	if (object->kind != AV_MR || mr->access & IBV_ACCESS_ON_DEMAND ||
	    mr->ibv.length == SIZE_MAX)
		return 0;
	return av_align_up((uintptr_t)mr->ibv.addr % page + mr->ibv.length, page);
}

static void check_locked_memory(const struct av_object *object)
{
	struct rlimit limit;

	locked_bytes += pinned_bytes(object);
	if (pinned_bytes(object) && !getrlimit(RLIMIT_MEMLOCK, &limit) &&
	    locked_bytes > limit.rlim_cur && !av_has_capability(CAP_IPC_LOCK))
		av_check_advise(
			&(struct av_cause){AV_CAUSE_MEMLOCK, {locked_bytes, limit.rlim_cur}},
			"ibv_reg_mr works here, but would fail on hardware", NULL, object->site);
}

static void check_size(const struct av_object *object, const char *name, uint64_t value,
		       uint64_t limit)
{
	if (value > limit)
		av_check_advise(&(struct av_cause){AV_CAUSE_HARDWARE_LIMIT, {value, limit}},
				"this queue could not be created on common hardware", name,
				object->site);
}

/* A program that has asked the device for its limit would be given less by hardware. */
static uint64_t on_hardware(uint64_t sges, uint64_t limit)
{
	return sges == AV_MAX_SGE && av_load(&limits_were_queried) ? limit : sges;
}

void av_check_sizes(const struct av_object *object, const struct ibv_qp_cap *asked,
		    uint32_t header_bytes)
{
	uint64_t sges = on_hardware(asked->max_send_sge, MAX_SGE);
	uint64_t data = AV_MAX(sges * SEGMENT,
			       asked->max_inline_data ? asked->max_inline_data + INLINE_HEADER : 0);
	uint64_t blocks = av_align_up(header_bytes + data, BLOCK) / BLOCK;

	if (object->kind == AV_SRQ) {
		check_size(object, "max_sge", on_hardware(asked->max_recv_sge, MAX_SRQ_SGE),
			   MAX_SRQ_SGE);
		return;
	}
	check_size(object, "max_send_sge", sges, MAX_SGE);
	check_size(object, "max_send_wr, with requests of this size,", asked->max_send_wr,
		   MAX_SEND_BLOCKS / blocks);
}

/* librdmacm asks for its own purposes in every program. */
void av_check_queried(const void *site)
{
	if (!av_load(&limits_were_queried) &&
	    (!av_site_is_in_library(site) || av_site_is_in_middleware(site)))
		av_store(&limits_were_queried, true);
}

void av_limits_check(const struct av_object *object)
{
	if (object->kind == AV_MR)
		check_locked_memory(object);
}

void av_limits_release(struct av_object *object)
{
	locked_bytes -= AV_MIN(pinned_bytes(object), locked_bytes);
}

void av_limits_forget(void)
{
	locked_bytes = 0;
}
