/* This process's answer to a status query. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "diag/watch/status_query.h"
#include "os/descriptor.h"
#include "os/settings.h"

static uint32_t number_of(const struct ibv_cq *cq)
{
	return cq ? cq->handle : 0;
}

static void describe_qp(struct av_object *object, FILE *out)
{
	struct av_qp *qp = av_container(object, struct av_qp, object);
	const struct av_qp_watch *watch = av_qp_watch(qp);

	av_lock(&qp->lock);
	struct av_status_qp entry = {
		.number = qp->ibv.qp_num,
		.type = qp->type,
		.state = qp->record ? av_load(&qp->record->state) : qp->state,
		.port = qp->attr.port_num,
		.pd = qp->pd_number,
		.device = object->context->device->index,
		.dest_qp = qp->attr.dest_qp_num,
		.dest_port = qp->route.dest_port,
		.send_cq = number_of(qp->ibv.send_cq),
		.recv_cq = number_of(qp->ibv.recv_cq),
		.srq = qp->ibv.srq ? qp->ibv.srq->handle : 0,
		.sends = qp->sq.posted - av_load(&qp->sq.retired),
		.send_capacity = qp->sq.capacity,
	};

	memcpy(entry.dest_gid, &qp->route.attr.grh.dgid, sizeof(entry.dest_gid));
	if (qp->receives && qp->receives->view.record) {
		entry.receive_capacity = qp->receives->capacity;
		entry.receives = av_waiting_receives(qp);
	}
	if (watch) {
		entry.totals = watch->totals;
		entry.last_cause = av_load(&watch->last_cause);
	}
	av_unlock(&qp->lock);
	fwrite(&entry, sizeof(entry), 1, out);
}

static void describe_cq(struct av_object *object, FILE *out)
{
	struct av_cq *cq = av_container(object, struct av_cq, object);

	av_lock(&cq->lock);
	struct av_status_cq entry = {cq->ibv.handle, av_load(&cq->count), (uint32_t)cq->ibv.cqe,
				     av_cq_is_armed(cq), cq->overrun};

	av_unlock(&cq->lock);
	fwrite(&entry, sizeof(entry), 1, out);
}

static void describe_region(struct av_object *object, FILE *out)
{
	const struct av_mr *mr = av_container(object, struct av_mr, object);
	struct av_status_region entry = {mr->key,
					 mr->ibv.rkey,
					 mr->ibv.pd->handle,
					 mr->access,
					 (uintptr_t)mr->ibv.addr,
					 mr->ibv.length,
					 0,
					 AV_NO_REASON};

	if (mr->range_id)
		entry.reason = av_describe_range(mr->range_id, &entry.mapped_bytes);
	fwrite(&entry, sizeof(entry), 1, out);
}

static uint32_t describe_each(enum av_object_kind kind,
			      void (*describe)(struct av_object *object, FILE *out), FILE *out)
{
	uint32_t count = 0;

	av_list_each(node, &av_objects[kind]) {
		if (out)
			describe(av_container(node, struct av_object, node), out);
		count++;
	}
	return count;
}

int av_status_describe_self(enum av_status_detail detail)
{
	struct av_status_head head = {.memory_mode = av_settings()->memory,
				      .as_mlx5 = av_settings()->as_mlx5};
	char *body = NULL;
	size_t size = 0;
	FILE *out = detail != AV_STATUS_TOTALS ? open_memstream(&body, &size) : NULL;
	FILE *objects = detail == AV_STATUS_OBJECTS ? out : NULL;

	if (detail != AV_STATUS_TOTALS && !out)
		return -1;
	av_each_device(device)
		head.device_count++;
	pthread_mutex_lock(&av_device_lock);
	head.totals = av_qp_counters_settle_all();
	for (enum av_tolerance each = 0; each < AV_TOLERANCE_COUNT; each++)
		head.tolerances[each] = av_tolerance_uses(each);
	head.qp_count = describe_each(AV_QP, describe_qp, objects);
	head.region_count = describe_each(AV_MR, describe_region, objects);
	head.cq_count = describe_each(AV_CQ, describe_cq, objects);
	pthread_mutex_unlock(&av_device_lock);
	if (detail == AV_STATUS_RESOURCES)
		av_describe_resources(out);

	int fd = out && fclose(out) ? -1 : memfd_create("anyverbs-status", MFD_CLOEXEC);

	if (fd >= 0 && (pwrite(fd, &head, sizeof(head), 0) != sizeof(head) ||
			(size && pwrite(fd, body, size, sizeof(head)) != (ssize_t)size))) {
		av_close(fd);
		fd = -1;
	}
	free(body);
	return fd;
}
