/* What this device allows and hardware would refuse. All here runs under av_device_lock. */
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "diag/watch/check/state.h"

/* A ConnectX builds each request from 64-byte blocks: two segments of 16, then buffers or data. */
enum connectx {
	MAX_SGE = 30,
	MAX_SRQ_SGE = 31,
	MAX_SEND_BLOCKS = 32768,
	BLOCK = 64,
	SEGMENT = 16,
	INLINE_HEADER = 4,
};

static uint64_t locked_bytes;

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

static bool may_lock_without_limit(void)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

	return !syscall(SYS_capget, &header, sets) && sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK);
}

static void check_locked_memory(const struct av_object *object)
{
	struct rlimit limit;

	locked_bytes += pinned_bytes(object);
	if (pinned_bytes(object) && !getrlimit(RLIMIT_MEMLOCK, &limit) &&
	    locked_bytes > limit.rlim_cur && !may_lock_without_limit())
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

static void check_qp(const struct av_qp *qp)
{
	const struct ibv_qp_cap *cap = &qp->attr.cap;
	uint64_t data = AV_MAX(cap->max_send_sge * SEGMENT, cap->max_inline_data + INLINE_HEADER);
	uint64_t blocks = av_align_up(2 * SEGMENT + data, BLOCK) / BLOCK;

	check_size(&qp->object, "max_send_sge", cap->max_send_sge, MAX_SGE);
	check_size(&qp->object, "max_send_wr, with requests of this size,", cap->max_send_wr,
		   MAX_SEND_BLOCKS / blocks);
}

void av_limits_check(struct av_object *object)
{
	if (object->kind == AV_MR)
		check_locked_memory(object);
	else if (object->kind == AV_QP)
		check_qp(av_container(object, struct av_qp, object));
	else if (object->kind == AV_SRQ)
		check_size(object, "max_sge",
			   av_container(object, struct av_srq, object)->rq.view.max_sge,
			   MAX_SRQ_SGE);
}

void av_limits_release(struct av_object *object)
{
	locked_bytes -= AV_MIN(pinned_bytes(object), locked_bytes);
}

void av_limits_forget(void)
{
	locked_bytes = 0;
}
