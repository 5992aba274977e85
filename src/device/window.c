/* Memory windows. */
#include "device/window.h"

#include <stdlib.h>

#include "device/object.h"

struct av_mw *av_mw_create(struct av_pd *pd, enum ibv_mw_type type)
{
	static const char call[] = "ibv_alloc_mw";

	if (av_begin_call(call, pd->object.context))
		return NULL;
	if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2) {
		av_fail_call(call, "type", BAD_ARGUMENT, type);
		return NULL;
	}
	struct av_mw *mw = av_object_new(call, AV_MW, struct av_mw, AV_MAX_REGIONS);

	if (!mw)
		return NULL;
	av_lock(&av_keys_lock);
	mw->key = av_key_allocate();
	if (mw->key) {
		struct av_key_entry *entry = av_key_entry(av_arena, mw->key);

		entry->kind = type == IBV_MW_TYPE_1 ? AV_KEY_WINDOW_1 : AV_KEY_WINDOW_2;
		entry->pd = pd->ibv.handle;
		entry->one_key = true;
	}
	av_unlock(&av_keys_lock);
	if (!mw->key) {
		free(mw);
		av_fail_call(call, "memory window", EXHAUSTED, AV_MAX_KEYS);
		return NULL;
	}
	mw->ibv = (struct ibv_mw){pd->ibv.context, &pd->ibv, mw->key, mw->key >> 8, type};
	pthread_mutex_lock(&av_device_lock);
	pd->object.users++;
	av_object_add(&mw->object, AV_MW, pd->object.context);
	pthread_mutex_unlock(&av_device_lock);
	return mw;
}

/* Kills the window's key, if it has one. av_keys_lock is held, but dropped for the wait. */
static void unbind(struct av_key_entry *window)
{
	while (av_load(&window->live_key)) {
		av_range_id range_id = window->range_id;

		av_key_kill(window);
		av_unlock(&av_keys_lock);
		av_revoke(0, range_id);
		av_lock(&av_keys_lock);
	}
}

int av_mw_destroy(struct av_mw *mw)
{
	if (av_inherited(&mw->object))
		return 0;
	pthread_mutex_lock(&av_device_lock);
	av_object_remove(&mw->object);
	av_pd(mw->ibv.pd)->object.users--;
	av_lock(&av_keys_lock);
	unbind(av_key_entry(av_arena, mw->key));
	av_key_free(mw->key);
	av_unlock(&av_keys_lock);
	pthread_mutex_unlock(&av_device_lock);
	av_object_free(&mw->object, mw);
	return 0;
}

unsigned av_windows_bound_to(uint32_t region_key)
{
	unsigned count = 0;

	av_list_each(node, &av_objects[AV_MW]) {
		struct av_key_entry *window =
			av_key_entry(av_arena, av_container(node, struct av_mw, object.node)->key);

		count += av_load(&window->live_key) && window->region_key == region_key;
	}
	return count;
}

static bool check_bind(const struct av_qp *qp, const struct av_wqe *wqe,
		       struct av_key_entry *window, struct av_key_entry *region,
		       struct av_cause *cause)
{
	const struct ibv_mw_bind_info *info = &wqe->wr.bind_mw.bind_info;
	uint32_t key = wqe->wr.bind_mw.rkey,
		 region_key = (uint32_t)wqe->link_data[AV_BIND_REGION_KEY];
	uint32_t needed = IBV_ACCESS_MW_BIND;

	if (!window || !window->allocated ||
	    (window->kind != AV_KEY_WINDOW_1 && window->kind != AV_KEY_WINDOW_2))
		return av_refuse(cause, BIND_GONE, key, region_key);
	if (window->kind == AV_KEY_WINDOW_2 && av_load(&window->live_key))
		return av_refuse(cause, BIND_BOUND, window->last_key);
	if (window->kind == AV_KEY_WINDOW_2 && !info->length)
		return av_refuse(cause, BIND_EMPTY, key);
	if (info->length && (!region || !region_key || av_load(&region->live_key) != region_key))
		return av_refuse(cause, BIND_GONE, key, region_key);

	uint32_t region_pd = info->length ? region->pd : window->pd;

	if (window->pd != qp->pd_number || region_pd != qp->pd_number)
		return av_refuse(cause, BIND_PD, key, window->pd, region_pd, qp->pd_number);
	if (info->mw_access_flags & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC))
		needed |= IBV_ACCESS_LOCAL_WRITE;
	if (info->length && needed & ~(uint32_t)region->access)
		return av_refuse(cause, BIND_ACCESS, key, region_key, region->access, needed);
	return true;
}

/*
 * A ConnectX does not check the range at a bind, so what lies outside the region fails when used.
 */
static void cover(struct av_key_entry *window, const struct av_key_entry *region,
		  const struct ibv_mw_bind_info *info)
{
	uint64_t start = AV_MAX(info->addr, region->start);
	uint64_t skipped = start - info->addr, into_region = start - region->start;
	bool overlaps = skipped < info->length && into_region < region->length;

	window->start = info->mw_access_flags & IBV_ACCESS_ZERO_BASED ? skipped : start;
	window->length =
		overlaps ? AV_MIN(info->length - skipped, region->length - into_region) : 0;
	window->address = region->address + into_region;
	window->range_id = region->range_id;
	window->region_key = region->last_key;
	window->access = info->mw_access_flags & AV_REMOTE_ACCESS;
}

bool av_window_bind(struct av_qp *qp, const struct av_wqe *wqe, struct av_cause *cause)
{
	uint32_t window_key = (uint32_t)wqe->link_data[AV_BIND_WINDOW_KEY];
	struct av_key_entry *window = av_key_entry(av_arena, window_key);
	struct av_key_entry *region =
		av_key_entry(av_arena, (uint32_t)wqe->link_data[AV_BIND_REGION_KEY]);

	av_lock(&av_keys_lock);
	bool allowed = check_bind(qp, wqe, window, region, cause);

	if (allowed) {
		unbind(window);
		allowed = check_bind(qp, wqe, window, region, cause);
	}
	if (allowed && wqe->wr.bind_mw.bind_info.length) {
		cover(window, region, &wqe->wr.bind_mw.bind_info);
		window->bound_qp = qp->ibv.qp_num;
		window->last_key =
			(window_key & ~AV_KEY_TAG_MASK) | (wqe->wr.bind_mw.rkey & AV_KEY_TAG_MASK);
		av_release(&window->live_key, window->last_key);
	}
	av_unlock(&av_keys_lock);
	return allowed;
}

bool av_window_invalidate(struct av_qp *qp, enum av_key_role role, uint32_t key,
			  struct av_cause *cause)
{
	av_lock(&av_keys_lock);
	bool allowed = av_key_check_invalidate(av_arena, role, key, qp->ibv.qp_num, cause);

	if (allowed)
		unbind(av_key_entry(av_arena, key));
	av_unlock(&av_keys_lock);
	return allowed;
}
