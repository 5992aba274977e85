/* Each kernel-style object stands in front of one of the device's, whose `provider` points back. */
#pragma once

#include <rdma/ib_verbs.h>

#include "device/cq.h"
#include "device/qp.h"

/* No key of the device has this bit. Posting puts the PD's own DMA key in its place. */
#define LOCAL_DMA_LKEY 0x80000100U

struct kernel_device {
	struct ib_device ib;
	struct ibv_context
		*context; /* for queries only: under --as mlx5 its objects are libmlx5's */
	struct av_context *objects;
};

struct kernel_pd {
	struct ib_pd ib;
	struct av_pd *pd;
	struct av_mr *local_dma;
};

struct kernel_ah {
	struct ib_ah ib;
	struct av_ah *ah;
};

struct kernel_cq {
	struct ib_cq ib;
	struct av_cq *cq;
};

struct kernel_srq {
	struct ib_srq ib;
	struct av_srq *srq;
};

struct kernel_qp {
	struct ib_qp ib;
	struct av_qp *qp;
	struct ibv_qp_cap cap;
};

#define behind(kind, object) ((struct kernel_##kind *)(object))

static inline struct av_context *context_of(struct ib_device *device)
{
	return behind(device, device)->objects;
}

/*
 * Begins a public call: notes its site, and checks that no argument is NULL or an error pointer.
 * Returns 0 or -EINVAL.
 */
#define enter(...)                                                             \
	(av_note_call_site(),                                                  \
	 check_pointers(__func__, #__VA_ARGS__, (const void *[]){__VA_ARGS__}, \
			AV_COUNT(((const void *[]){__VA_ARGS__}))))

int check_pointers(const char *call, const char *names, const void *const *pointers, size_t count);

/* For a constructor whose step has failed with errno: frees the object, which may be NULL. */
void *abandon(void *object);
/* For a destructor: frees the object unless there is an error, which it returns negated. */
int dispose(void *object, int error);

struct ibv_ah_attr address_from_kernel(const struct ib_ah_attr *attr);

/* The channel of the thread that calls handlers, which starts on demand. NULL with errno. */
struct av_channel *start_handlers(struct ib_device *device);
