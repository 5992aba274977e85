/* Each kind of resource, with the attributes that Linux gives it. */
#include "api/netlink/resources.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "diag/watch/resources.h"
#include "topology/links.h"

#define LARGEST_ENTRY 512
#define ATTRIBUTE(name) RDMA_NLDEV_ATTR_RES_##name

static void reply_pd(struct av_exchange *exchange, const struct av_resource *pd)
{
	av_reply_u64(exchange, ATTRIBUTE(USECNT), pd->users);
	av_reply_u32(exchange, ATTRIBUTE(CTXN), pd->context);
}

static void reply_cq(struct av_exchange *exchange, const struct av_resource *cq)
{
	av_reply_u32(exchange, ATTRIBUTE(CQE), (uint32_t)cq->size);
	av_reply_u64(exchange, ATTRIBUTE(USECNT), cq->users);
	av_reply_u32(exchange, ATTRIBUTE(CTXN), cq->context);
}

static void reply_qp(struct av_exchange *exchange, const struct av_resource *qp)
{
	if (qp->type == IBV_QPT_RC || qp->type == IBV_QPT_UC) {
		av_reply_u32(exchange, ATTRIBUTE(RQPN), qp->dest_qp);
		av_reply_u32(exchange, ATTRIBUTE(RQ_PSN), qp->receive_psn);
	}
	av_reply_u32(exchange, ATTRIBUTE(SQ_PSN), qp->send_psn);
	av_reply_u8(exchange, ATTRIBUTE(TYPE), (uint8_t)qp->type);
	av_reply_u8(exchange, ATTRIBUTE(STATE), (uint8_t)qp->state);
}

static void reply_address(struct av_exchange *exchange, uint16_t type, const uint8_t *bytes,
			  size_t size)
{
	struct sockaddr_storage address = {0};

	memcpy(&address, bytes, size);
	if (address.ss_family)
		av_reply_bytes(exchange, type, &address, sizeof(address));
}

static void reply_cm_id(struct av_exchange *exchange, const struct av_resource *id)
{
	if (id->qp) {
		av_reply_u32(exchange, ATTRIBUTE(LQPN), id->qp);
		av_reply_u8(exchange, ATTRIBUTE(TYPE), (uint8_t)id->type);
	}
	av_reply_u32(exchange, ATTRIBUTE(PS), id->port_space);
	av_reply_u8(exchange, ATTRIBUTE(STATE), (uint8_t)id->state);
	reply_address(exchange, ATTRIBUTE(SRC_ADDR), id->source, sizeof(id->source));
	reply_address(exchange, ATTRIBUTE(DST_ADDR), id->destination, sizeof(id->destination));
}

static void reply_region(struct av_exchange *exchange, const struct av_resource *mr)
{
	av_reply_u32(exchange, ATTRIBUTE(RKEY), mr->rkey);
	av_reply_u32(exchange, ATTRIBUTE(LKEY), mr->lkey);
	av_reply_u64(exchange, ATTRIBUTE(IOVA), mr->address);
	av_reply_u64(exchange, ATTRIBUTE(MRLEN), mr->size);
}

static void reply_srq(struct av_exchange *exchange, const struct av_resource *srq)
{
	av_reply_u8(exchange, ATTRIBUTE(TYPE), (uint8_t)srq->type);
	if (srq->cq)
		av_reply_u32(exchange, ATTRIBUTE(CQN), srq->cq);
}

#define KIND(name, text, id, reply)                                                              \
	{                                                                                        \
		text, RDMA_NLDEV_CMD_RES_##name##_GET, ATTRIBUTE(name), ATTRIBUTE(name##_ENTRY), \
			ATTRIBUTE(id), reply                                                     \
	}

static const struct kind {
	const char *name;
	uint16_t command, table, entry, id;
	void (*reply)(struct av_exchange *exchange, const struct av_resource *resource);
} kinds[AV_RESOURCE_KINDS] = {
	[AV_RESOURCE_PD] = KIND(PD, "pd", PDN, reply_pd),
	[AV_RESOURCE_CQ] = KIND(CQ, "cq", CQN, reply_cq),
	[AV_RESOURCE_QP] = KIND(QP, "qp", LQPN, reply_qp),
	[AV_RESOURCE_CM_ID] = KIND(CM_ID, "cm_id", CM_IDN, reply_cm_id),
	[AV_RESOURCE_MR] = KIND(MR, "mr", MRN, reply_region),
	[AV_RESOURCE_CONTEXT] = KIND(CTX, "ctx", CTXN, NULL),
	[AV_RESOURCE_SRQ] = KIND(SRQ, "srq", SRQN, reply_srq),
};

struct listing {
	struct av_resource *resources;
	size_t count;
};

static void reply_summary(struct av_exchange *exchange, const struct av_device *device,
			  const struct listing *all)
{
	av_reply_begin(exchange, device);

	size_t table = av_reply_nest(exchange, ATTRIBUTE(SUMMARY));

	for (unsigned kind = 0; kind < AV_RESOURCE_KINDS; kind++) {
		size_t entry = av_reply_nest(exchange, ATTRIBUTE(SUMMARY_ENTRY)), count = 0;

		for (size_t i = 0; i < all->count; i++)
			count += all->resources[i].kind == kind &&
				 all->resources[i].device == device->index;
		av_reply_text(exchange, ATTRIBUTE(SUMMARY_ENTRY_NAME), kinds[kind].name);
		av_reply_u64(exchange, ATTRIBUTE(SUMMARY_ENTRY_CURR), count);
		av_reply_end_nest(exchange, entry);
	}
	av_reply_end_nest(exchange, table);
	av_reply_send(exchange);
}

int av_netlink_count_resources(struct av_exchange *exchange)
{
	struct listing all;
	int error = exchange->dump || exchange->device
			    ? av_resources_take(&all.resources, &all.count)
			    : EINVAL;

	if (error)
		return error;
	av_each_device(device)
		if (exchange->dump ? !av_device_is_removed(device) : device == exchange->device)
			reply_summary(exchange, device, &all);
	free(all.resources);
	return 0;
}

static void reply_resource(struct av_exchange *exchange, const struct av_resource *resource)
{
	const struct kind *kind = &kinds[resource->kind];

	av_reply_u32(exchange, kind->id, resource->id);
	av_reply_u32(exchange, ATTRIBUTE(PID), resource->pid);
	if (resource->port)
		av_reply_u32(exchange, RDMA_NLDEV_ATTR_PORT_INDEX, resource->port);
	if (resource->pd)
		av_reply_u32(exchange, ATTRIBUTE(PDN), resource->pd);
	if (kind->reply)
		kind->reply(exchange, resource);
}

static bool is_wanted(const struct av_exchange *exchange, const struct kind *kind,
		      const struct av_resource *resource)
{
	return resource->kind == kind - kinds && resource->device == exchange->device->index &&
	       (!exchange->port || resource->port == exchange->port->number);
}

static int reply_one(struct av_exchange *exchange, const struct kind *kind,
		     const struct listing *all)
{
	uint32_t id;

	if (!av_netlink_find_u32(exchange, kind->id, &id))
		return EINVAL;
	for (size_t i = 0; i < all->count; i++) {
		if (all->resources[i].id == id && is_wanted(exchange, kind, &all->resources[i])) {
			av_reply_begin(exchange, exchange->device);
			reply_resource(exchange, &all->resources[i]);
			av_reply_send(exchange);
			return 0;
		}
	}
	return ENOENT;
}

static void reply_all(struct av_exchange *exchange, const struct kind *kind,
		      const struct listing *all)
{
	for (size_t i = 0; i < all->count;) {
		if (!is_wanted(exchange, kind, &all->resources[i])) {
			i++;
			continue;
		}
		av_reply_begin(exchange, exchange->device);

		size_t table = av_reply_nest(exchange, kind->table);

		for (; i < all->count && exchange->length + LARGEST_ENTRY < AV_NETLINK_DATAGRAM;
		     i++) {
			if (!is_wanted(exchange, kind, &all->resources[i]))
				continue;

			size_t entry = av_reply_nest(exchange, kind->entry);

			reply_resource(exchange, &all->resources[i]);
			av_reply_end_nest(exchange, entry);
		}
		av_reply_end_nest(exchange, table);
		av_reply_send(exchange);
	}
}

int av_netlink_list_resources(struct av_exchange *exchange, unsigned command)
{
	const struct kind *kind = kinds;
	struct listing all;

	while (kind->command != command)
		if (++kind == kinds + AV_RESOURCE_KINDS)
			return EOPNOTSUPP;

	int error = exchange->device ? av_resources_take(&all.resources, &all.count) : EINVAL;

	if (error)
		return error;
	if (exchange->dump)
		reply_all(exchange, kind, &all);
	else
		error = reply_one(exchange, kind, &all);
	free(all.resources);
	return error;
}
