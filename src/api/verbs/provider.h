/*
 * The queue operations that a vendor's library may put itself in front of. Without one they are the
 * device's own. Arguments have been checked for NULL by then.
 */
#pragma once

#include "device/qp.h"

struct av_provider {
	/* May change the context's operations. Returns 0 or an errno. */
	int (*open)(struct av_context *context);
	/* Includes av_context_close. */
	void (*close)(struct av_context *context);

	/*
	 * domain is a parent domain or NULL. vendor_attr is NULL unless the vendor's call gave one.
	 */
	struct av_cq *(*create_cq)(struct av_context *context, struct av_cq_attr *attr,
				   struct av_pd *domain, const void *vendor_attr);
	int (*resize_cq)(struct av_cq *cq, int entries);
	int (*destroy_cq)(struct av_cq *cq);
	int (*poll)(struct av_cq *cq, int count, struct av_cqe *entries);

	struct av_qp *(*create_qp)(struct av_context *context, struct av_qp_attr *attr);
	int (*modify_qp)(struct av_qp *qp, const struct ibv_qp_attr *attr, int mask);
	/* Optional. Changes the device's answer to the vendor's. Returns 0 or an errno. */
	int (*queried_qp)(struct av_qp *qp, struct ibv_qp_attr *attr, int mask);
	int (*destroy_qp)(struct av_qp *qp);
	int (*post)(struct av_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr,
		    const void *site, bool all_or_none);

	/* Optional. The region is about to go, or to change. */
	void (*forget_region)(struct av_mr *region);

	struct av_srq *(*create_srq)(struct av_context *context, struct av_srq_attr *attr);
	int (*destroy_srq)(struct av_srq *srq);
};

/* What av_context.provider points to. */
struct av_verbs_context {
	const struct av_provider *provider;
	void *vendor; /* the provider's own state */
	struct av_list device_memory;
};

static inline struct av_verbs_context *av_verbs_context(struct ibv_context *context)
{
	return av_context(context)->provider;
}

static inline const struct av_provider *av_provider(struct ibv_context *context)
{
	return av_verbs_context(context)->provider;
}

/* The provider for the contexts that are opened under --as mlx5. */
void av_verbs_install_mlx5(const struct av_provider *provider);

struct ibv_cq_ex *av_verbs_create_cq(const char *call, struct ibv_context *context,
				     const struct ibv_cq_init_attr_ex *attr,
				     const void *vendor_attr);
struct ibv_qp *av_verbs_create_qp(const char *call, struct ibv_context *context,
				  struct ibv_qp_init_attr_ex *attr, struct av_dc_attr dc);

/* What av_pd.object.provider points to in a parent domain. */
struct av_parent_domain {
	struct ibv_parent_domain_init_attr attr; /* with the fields outside comp_mask cleared */
};

/* The memory behind an ibv_dm. */
void *av_verbs_device_memory(struct ibv_dm *dm, size_t *length);

/* Add it to a completion's timestamp to get CLOCK_REALTIME. */
uint64_t av_verbs_wallclock_offset(void);
