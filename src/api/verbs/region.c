/* Memory regions and windows. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "api/verbs/internal.h"
#include "diag/fault.h"
#include "os/settings.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

static struct av_mr_attr memory_attr(void *address, size_t length, uint64_t iova, unsigned access)
{
	return (struct av_mr_attr){
		.kind = AV_MR_MEMORY,
		.address = address,
		.length = length,
		.iova = iova,
		/* Linux's mlx5 driver takes the flag, and ignores it. */
		.keeps_iova = av_settings()->as_mlx5,
		.access = access,
	};
}

struct ibv_mr *av_verbs_create_mr(struct ibv_pd *pd, const struct av_mr_attr *attr)
{
	const char *call = "ibv_reg_mr";
	uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE), address = (uintptr_t)attr->address;

	if ((address ^ attr->iova) % page)
		return av_fail_null(call, NULL, IOVA_OFFSET, address, attr->iova, page);
	return av_knows_pd(call, pd) ? (struct ibv_mr *)av_mr_create(av_pd(pd), attr) : NULL;
}

static struct ibv_mr *create(struct ibv_pd *pd, struct av_mr_attr attr)
{
	return av_verbs_create_mr(pd, &attr);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	if (!av_enter(pd))
		return NULL;
	return create(pd, memory_attr(addr, length, (uintptr_t)addr, (unsigned)access));
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
			       int access)
{
	return av_enter(pd) ? create(pd, memory_attr(addr, length, iova, (unsigned)access)) : NULL;
}

/* The header sends plain ibv_reg_mr calls here too, so that is the name to report. */
struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				unsigned access)
{
	if (!av_enter_as("ibv_reg_mr", pd))
		return NULL;
	return create(pd, memory_attr(addr, length, iova, access));
}

static struct ibv_mr *alloc_null_mr(struct ibv_pd *pd)
{
	av_note_call_site();
	return create(pd, (struct av_mr_attr){.kind = AV_MR_NULL,
					      .length = SIZE_MAX,
					      .access = IBV_ACCESS_LOCAL_WRITE});
}

static bool is_null_region(const struct av_mr *mr)
{
	return mr->ibv.length == SIZE_MAX && !(mr->access & IBV_ACCESS_ON_DEMAND);
}

static int check_rereg(const struct av_mr *mr, int flags, const struct ibv_pd *pd,
		       const void *address, size_t length, int access)
{
	const char *call = "ibv_rereg_mr";

	if (!flags || flags & ~IBV_REREG_MR_FLAGS_SUPPORTED)
		return av_fail_call(call, "flags", BAD_ARGUMENT, (unsigned)flags);
	if (mr->object.provider)
		return av_fail_call(call, "mr (it is over device memory)", BAD_ARGUMENT,
				    mr->ibv.lkey);
	if (is_null_region(mr))
		return av_fail_call(call, "mr (it is a null region)", BAD_ARGUMENT, mr->ibv.lkey);
	if (flags & IBV_REREG_MR_CHANGE_PD && !pd)
		return av_fail_call(call, "pd", NULL_ARGUMENT, 0);
	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION && (!address || !length))
		return av_fail_call(call, length ? "addr" : "length", BAD_ARGUMENT, 0);
	if (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS))
		return av_fail_call(call, "access (without IBV_REREG_MR_CHANGE_ACCESS)",
				    BAD_ARGUMENT, (unsigned)access);
	return 0;
}

static void forget(struct ibv_mr *mr)
{
	const struct av_provider *provider = av_provider(mr->context);

	if (provider->forget_region)
		provider->forget_region(av_mr(mr));
}

int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length,
		 int access)
{
	struct av_mr_attr attr;
	unsigned new_access;
	int error;

	if (!av_enter(mr) || check_rereg(av_mr(mr), flags, pd, addr, length, access))
		return IBV_REREG_MR_ERR_INPUT;
	if (!av_knows_mr(__func__, mr) ||
	    !av_knows_pd(__func__, flags & IBV_REREG_MR_CHANGE_PD ? pd : NULL))
		return IBV_REREG_MR_ERR_CMD;
	new_access = flags & IBV_REREG_MR_CHANGE_ACCESS ? (unsigned)access : av_mr(mr)->access;
	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION)
		attr = memory_attr(addr, length, (uintptr_t)addr, new_access);
	else
		attr = memory_attr(mr->addr, mr->length, av_mr(mr)->iova, new_access);
	forget(mr);
	error = av_mr_change(av_mr(mr), av_pd(flags & IBV_REREG_MR_CHANGE_PD ? pd : mr->pd), &attr);
	if (!error)
		return 0;
	errno = error;
	return IBV_REREG_MR_ERR_CMD;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	void *device_memory;
	int error;

	if (!av_enter(mr))
		return EINVAL;
	if (!av_knows_mr(__func__, mr))
		return ENOENT;
	error = av_fault_call(__func__);
	if (error)
		return error;
	forget(mr);
	device_memory = av_mr(mr)->object.provider;
	error = av_mr_destroy(av_mr(mr));
	if (!error && device_memory)
		av_device_memory_put(device_memory);
	return error;
}

/* False if part of the range is not mapped. A kernel that lacks the advice just stays lazy. */
static bool populate(uint64_t address, uint64_t length, bool writing)
{
	uint64_t start = address & ~((uint64_t)sysconf(_SC_PAGESIZE) - 1);

	return !madvise(av_pointer(start), address + length - start,
			writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) ||
	       errno == EINVAL;
}

static bool advise_range(const struct ibv_pd *pd, enum ibv_advise_mr_advice advice, bool must_land,
			 const struct ibv_sge *sge, struct av_cause *cause)
{
	bool writing = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
	struct av_key_use use = {
		.role = AV_KEY_LOCAL,
		.key = sge->lkey,
		.pd = pd->handle,
		.access = writing ? IBV_ACCESS_LOCAL_WRITE : 0,
		.start = sge->addr,
		.length = sge->length,
	};
	struct av_grant grant;

	if (!av_key_check(av_self->arena, &use, &grant, cause)) {
		if (cause->code == AV_CAUSE_LKEY_UNKNOWN)
			return av_refuse(cause, ADVISE_KEY, sge->lkey);
		if (cause->code == AV_CAUSE_LKEY_PD || cause->code == AV_CAUSE_LKEY_ACCESS)
			return av_refuse(cause, ADVISE_DENIED, sge->lkey);
		return av_refuse(cause, ADVISE_RANGE, sge->lkey, sge->addr, sge->length);
	}
	if (!(grant.access & IBV_ACCESS_ON_DEMAND))
		return av_refuse(cause, ADVISE_REGION, sge->lkey, grant.access);
	if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT ||
	    populate(sge->addr + grant.to_address, sge->length, writing) || !must_land)
		return true;
	return av_refuse(cause, ADVISE_RANGE, sge->lkey, sge->addr, sge->length);
}

static int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		     struct ibv_sge *sg_list, uint32_t num_sges)
{
	const char *call = "ibv_advise_mr";
	struct av_cause cause;

	if (!av_enter_as(call, sg_list))
		return EINVAL;
	if (av_inherited(&av_pd(pd)->object))
		return av_fail_call(call, "PD", INHERITED, 0);
	if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		return av_fail_call(call, "advice", UNSUPPORTED, advice);
	if (flags & ~(uint32_t)IBV_ADVISE_MR_FLAG_FLUSH)
		return av_fail_call(call, "flags", BAD_ARGUMENT, flags);
	for (uint32_t i = 0; i < num_sges; i++)
		if (!advise_range(pd, advice, flags != 0, &sg_list[i], &cause))
			return av_report_call(call, NULL, &cause);
	return 0;
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	av_note_call_site();
	return av_knows_pd("ibv_alloc_mw", pd) ? (struct ibv_mw *)av_mw_create(av_pd(pd), type)
					       : NULL;
}

static int dealloc_mw(struct ibv_mw *mw)
{
	av_note_call_site();
	return av_knows_mw("ibv_dealloc_mw", mw) ? av_mw_destroy(av_mw(mw)) : ENOENT;
}

static int check_binding(const struct ibv_mw_bind_info *info)
{
	const char *call = "ibv_bind_mw";
	const struct av_mr *mr = av_mr(info->mr);

	if (info->mw_access_flags & IBV_ACCESS_ZERO_BASED)
		return av_fail_call(call, "window", BIND_ZERO_BASED, 0);
	if (mr && is_null_region(mr))
		return av_fail_call(call, "a window on a null region", UNSUPPORTED, mr->ibv.lkey);
	if (mr && mr->access & IBV_ACCESS_ZERO_BASED)
		return av_fail_call(call, "region", BIND_ZERO_BASED, 0);
	return 0;
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *mw_bind)
{
	struct ibv_send_wr *bad_wr;
	struct ibv_send_wr wr = {
		.wr_id = mw_bind->wr_id,
		.opcode = IBV_WR_BIND_MW,
		.send_flags = mw_bind->send_flags,
		.bind_mw = {mw, ibv_inc_rkey(mw->rkey), mw_bind->bind_info},
	};
	int error;

	if (!av_enter_as("ibv_bind_mw", qp) || check_binding(&mw_bind->bind_info))
		return errno;
	error = av_provider(qp->context)->post(av_qp(qp), &wr, &bad_wr, av_call_site, false);
	if (!error)
		mw->rkey = wr.bind_mw.rkey;
	return error;
}

void av_add_region_ops(struct verbs_context *verbs)
{
	verbs->context.ops.alloc_mw = alloc_mw;
	verbs->context.ops.dealloc_mw = dealloc_mw;
	verbs->context.ops.bind_mw = bind_mw;
	verbs->alloc_null_mr = alloc_null_mr;
	verbs->advise_mr = advise_mr;
}
