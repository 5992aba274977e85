/* Finds and names the objects that depend on another. The device itself only counts the uses. */
#include "device/dependents.h"

#include <inttypes.h>

#include "device/qp.h"
#include "device/region.h"
#include "diag/site.h"

#define MOST_NAMED 4
/* To look a site up takes milliseconds, and some programs try again in a loop. */
#define MOST_LOOKUPS 16

#define IS(type, pointer) ((pointer) && &type(pointer)->object == used)

static bool window_depends(const struct av_mw *window, const struct av_object *used)
{
	if (used->kind != AV_MR)
		return IS(av_pd, window->ibv.pd);

	const struct av_key_entry *entry = av_key_entry(av_arena, window->key);

	av_lock(&av_keys_lock);
	bool bound = av_load(&entry->live_key) &&
		     entry->region_key == av_container(used, struct av_mr, object)->key;

	av_unlock(&av_keys_lock);
	return bound;
}

static bool depends(const struct av_object *object, const struct av_object *used)
{
	switch (object->kind) {
	case AV_PD:
		return IS(av_pd, av_container(object, struct av_pd, object)->parent);
	case AV_MR:
		return IS(av_pd, av_container(object, struct av_mr, object)->ibv.pd);
	case AV_MW:
		return window_depends(av_container(object, struct av_mw, object), used);
	case AV_AH:
		return IS(av_pd, av_container(object, struct av_ah, object)->ibv.pd);
	case AV_CQ:
		return IS(av_channel, av_container(object, struct av_cq, object)->ibv.channel);
	case AV_SRQ: {
		const struct av_srq *srq = av_container(object, struct av_srq, object);

		return IS(av_pd, srq->ibv.pd) || IS(av_xrcd, srq->xrcd) || IS(av_cq, srq->cq);
	}
	case AV_QP: {
		const struct av_qp *qp = av_container(object, struct av_qp, object);

		return IS(av_pd, qp->ibv.pd) || IS(av_cq, qp->ibv.send_cq) ||
		       IS(av_cq, qp->ibv.recv_cq) || IS(av_srq, qp->ibv.srq) ||
		       IS(av_xrcd, qp->xrcd);
	}
	default:
		return false;
	}
}

static void add_name(struct av_text *text, const struct av_object *object)
{
	const struct av_mr *mr = av_container(object, struct av_mr, object);

	switch (object->kind) {
	case AV_QP:
		av_text_add(text, "QP 0x%06x",
			    av_container(object, struct av_qp, object)->ibv.qp_num);
		break;
	case AV_SRQ:
		av_text_add(text, "SRQ 0x%06x",
			    av_container(object, struct av_srq, object)->ibv.handle);
		break;
	case AV_CQ:
		av_text_add(text, "CQ %u", av_container(object, struct av_cq, object)->ibv.handle);
		break;
	case AV_MR:
		av_text_add(text, "The region with lkey 0x%x (%zu bytes at 0x%" PRIxPTR ")",
			    mr->key, mr->ibv.length, (uintptr_t)mr->ibv.addr);
		break;
	case AV_MW:
		av_text_add(text, "The window with rkey 0x%x",
			    av_container(object, struct av_mw, object)->ibv.rkey);
		break;
	default:
		av_text_add(text, "%s",
			    object->kind == AV_AH ? "An address handle" : "A parent domain");
	}
}

static void describe(struct av_text *text, const struct av_object *object)
{
	static unsigned lookups;
	AV_TEXT(site, 160);

	av_text_add_line(text, "%s", "");
	add_name(text, object);
	if (object->site && lookups < MOST_LOOKUPS) {
		lookups++;
		if (av_text_add_site(&site, object->site))
			av_text_add(text, ", made in %s", site.data);
	}
	av_text_add(text, ".");
}

static int refuse(const char *call, const char *subject, unsigned count, const char *evidence)
{
	return av_report_refusal(
		call, (struct av_report){.cause = &(struct av_cause){AV_CAUSE_IN_USE, {count}},
					 .subject = subject,
					 .evidence = evidence});
}

int av_refuse_in_use(const char *call, const char *subject, const struct av_object *object,
		     const struct av_object *hidden)
{
	/* In the order in which to destroy them. */
	static const enum av_object_kind kinds[] = {AV_QP, AV_SRQ, AV_AH, AV_MW,
						    AV_MR, AV_CQ,  AV_PD};
	AV_TEXT(evidence, 768);
	unsigned count = 0;

	for (size_t i = 0; i < AV_COUNT(kinds); i++) {
		av_list_each(node, &av_objects[kinds[i]]) {
			const struct av_object *other = av_container(node, struct av_object, node);

			if (other != hidden && depends(other, object) && count++ < MOST_NAMED)
				describe(&evidence, other);
		}
	}
	if (count > MOST_NAMED)
		av_text_add_line(&evidence, "And %u more.", count - MOST_NAMED);
	/* An indirect mkey and an XRC target that outlives its maker are counted, but not found. */
	return refuse(call, subject, count ? count : object->users, evidence.data);
}

int av_refuse_in_use_by(const char *call, const char *subject, unsigned count, const char *kind)
{
	AV_TEXT(evidence, 128);

	av_text_add(&evidence, "First destroy each %s.", kind);
	return refuse(call, subject, count, evidence.data);
}
