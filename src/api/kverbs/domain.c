/* Protection domains, DMA regions and address handles. */
#include <stdlib.h>

#include "api/kverbs/objects.h"
#include "device/dependents.h"

struct kernel_mr {
	struct ib_mr ib;
	struct av_mr *mr;
};

static struct av_mr *create_dma_region(struct av_pd *pd, int access)
{
	return av_mr_create(pd,
			    &(struct av_mr_attr){.kind = AV_MR_DMA, .access = (unsigned)access});
}

struct ib_pd *ib_alloc_pd(struct ib_device *device)
{
	if (enter(device))
		return ERR_PTR(-EINVAL);

	struct kernel_pd *pd = calloc(1, sizeof(*pd));

	if (!pd || !(pd->pd = av_pd_create(context_of(device), NULL)))
		return abandon(pd);
	pd->ib.device = device;
	pd->local_dma = create_dma_region(pd->pd, IB_ACCESS_LOCAL_WRITE);
	if (pd->local_dma)
		return &pd->ib;

	int error = errno;

	av_pd_destroy(pd->pd);
	errno = error;
	return abandon(pd);
}

int ib_dealloc_pd(struct ib_pd *pd)
{
	if (enter(pd))
		return -EINVAL;

	struct kernel_pd *own = behind(pd, pd);

	pthread_mutex_lock(&av_device_lock);

	int error = own->pd->object.users > 1 ? av_refuse_in_use(__func__, "PD", &own->pd->object,
								 &own->local_dma->object)
					      : 0;

	pthread_mutex_unlock(&av_device_lock);
	if (error)
		return -error;
	av_mr_destroy(own->local_dma);
	return dispose(own, av_pd_destroy(own->pd));
}

struct ib_mr *ib_get_dma_mr(struct ib_pd *pd, int mr_access_flags)
{
	if (enter(pd))
		return ERR_PTR(-EINVAL);

	struct kernel_mr *mr = calloc(1, sizeof(*mr));

	if (!mr || !(mr->mr = create_dma_region(behind(pd, pd)->pd, mr_access_flags)))
		return abandon(mr);
	mr->ib = (struct ib_mr){pd->device, pd, mr->mr->ibv.lkey, mr->mr->ibv.rkey};
	return &mr->ib;
}

int ib_dereg_mr(struct ib_mr *mr)
{
	return enter(mr) ? -EINVAL : dispose(mr, av_mr_destroy(behind(mr, mr)->mr));
}

/* The two differ only in the name of one byte, whose bit IB_AH_GRH is is_global. */
_Static_assert(sizeof(struct ib_ah_attr) == sizeof(struct ibv_ah_attr) &&
		       offsetof(struct ib_ah_attr, ah_flags) ==
			       offsetof(struct ibv_ah_attr, is_global),
	       "address vectors are copied whole");

struct ibv_ah_attr address_from_kernel(const struct ib_ah_attr *attr)
{
	struct ibv_ah_attr address;

	memcpy(&address, attr, sizeof(address));
	address.is_global = attr->ah_flags & IB_AH_GRH;
	return address;
}

static struct ib_ah *create_ah(struct ib_pd *pd, const struct ibv_ah_attr *attr)
{
	struct kernel_ah *ah = calloc(1, sizeof(*ah));

	if (!ah || !(ah->ah = av_ah_create(behind(pd, pd)->pd, attr)))
		return abandon(ah);
	ah->ib = (struct ib_ah){pd->device, pd};
	return &ah->ib;
}

struct ib_ah *ib_create_ah(struct ib_pd *pd, struct ib_ah_attr *attr)
{
	if (enter(pd, attr))
		return ERR_PTR(-EINVAL);

	struct ibv_ah_attr address = address_from_kernel(attr);

	return create_ah(pd, &address);
}

struct ib_ah *ib_create_ah_from_wc(struct ib_pd *pd, struct ib_wc *wc, struct ib_grh *grh,
				   u8 port_num)
{
	if (enter(pd, wc))
		return ERR_PTR(-EINVAL);

	struct ibv_wc received = {.wc_flags = (unsigned)wc->wc_flags & IBV_WC_GRH,
				  .slid = wc->slid,
				  .sl = wc->sl,
				  .dlid_path_bits = wc->dlid_path_bits};
	struct ibv_ah_attr address;

	if (ibv_init_ah_from_wc(behind(device, pd->device)->context, port_num, &received,
				(struct ibv_grh *)grh, &address))
		return abandon(NULL);
	av_note_call_site();
	return create_ah(pd, &address);
}

int ib_destroy_ah(struct ib_ah *ah)
{
	return enter(ah) ? -EINVAL : dispose(ah, av_ah_destroy(behind(ah, ah)->ah));
}
