/* Protection, parent, thread and XRC domains. */
#include <stdlib.h>

#include "api/verbs/internal.h"
#include "device/dependents.h"

struct thread_domain {
	struct ibv_td ibv;
	_Atomic unsigned users;
};

#define thread_domain(pointer) ((struct thread_domain *)(pointer))

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	return av_enter(context) ? (struct ibv_pd *)av_pd_create(av_context(context), NULL) : NULL;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	struct av_parent_domain *domain;
	int error;

	if (!av_enter(pd))
		return EINVAL;
	if (!av_knows_pd(__func__, pd))
		return ENOENT;
	domain = av_pd(pd)->object.provider;
	error = av_pd_destroy(av_pd(pd));
	if (error || !domain)
		return error;
	if (domain->attr.td)
		thread_domain(domain->attr.td)->users--;
	free(domain);
	return 0;
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
					  struct ibv_parent_domain_init_attr *attr)
{
	const char *call = "ibv_alloc_parent_domain";
	struct av_parent_domain *domain;
	struct av_pd *pd;

	if (!av_enter_as(call, attr) || !av_enter_as(call, attr->pd) ||
	    !av_knows_pd(call, attr->pd))
		return NULL;
	if (attr->comp_mask & ~(uint32_t)(IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
					  IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT))
		return av_fail_null(call, "comp_mask", BAD_ARGUMENT, attr->comp_mask);
	domain = calloc(1, sizeof(*domain));
	pd = domain ? av_pd_create(av_context(context), av_pd(attr->pd)) : NULL;
	if (!pd) {
		free(domain);
		return NULL;
	}
	domain->attr.td = attr->td;
	if (attr->td)
		thread_domain(attr->td)->users++;
	if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) {
		domain->attr.alloc = attr->alloc;
		domain->attr.free = attr->free;
	}
	if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)
		domain->attr.pd_context = attr->pd_context;
	pd->object.provider = domain;
	return &pd->ibv;
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *init_attr)
{
	const char *call = "ibv_alloc_td";
	struct thread_domain *td;

	if (!av_enter_as(call, init_attr))
		return NULL;
	if (init_attr->comp_mask)
		return av_fail_null(call, "comp_mask", BAD_ARGUMENT, init_attr->comp_mask);
	td = calloc(1, sizeof(*td));
	if (td)
		td->ibv.context = context;
	return (struct ibv_td *)td;
}

static int dealloc_td(struct ibv_td *td)
{
	unsigned users = thread_domain(td)->users;

	av_note_call_site();
	if (users)
		return av_refuse_in_use_by("ibv_dealloc_td", "thread domain", users,
					   "parent domain that has it");
	free(td);
	return 0;
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
	const char *call = "ibv_open_xrcd";

	if (!av_enter_as(call, attr) ||
	    !av_only_flags(call, "comp_mask", attr->comp_mask, IBV_XRCD_INIT_ATTR_RESERVED - 1))
		return NULL;
	if (attr->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS))
		return av_fail_null(call, "comp_mask", BAD_ARGUMENT, attr->comp_mask);
	return (struct ibv_xrcd *)av_xrcd_open(av_context(context), attr->fd, attr->oflags);
}

static int close_xrcd(struct ibv_xrcd *xrcd)
{
	av_note_call_site();
	return av_xrcd_close(av_xrcd(xrcd));
}

void av_add_domain_ops(struct verbs_context *verbs)
{
	verbs->alloc_parent_domain = alloc_parent_domain;
	verbs->alloc_td = alloc_td;
	verbs->dealloc_td = dealloc_td;
	verbs->open_xrcd = open_xrcd;
	verbs->close_xrcd = close_xrcd;
}
