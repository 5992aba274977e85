/* Protection domains and XRC domains. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "device/object.h"
#include "os/descriptor.h"
#include "os/file_lock.h"

struct av_pd *av_pd_create(struct av_context *context, struct av_pd *parent)
{
	static uint32_t last_number;
	const char *call = parent ? "ibv_alloc_parent_domain" : "ibv_alloc_pd";

	if (av_begin_call(call, context) ||
	    (parent && av_check_same_device(call, context, &parent->object)))
		return NULL;
	struct av_pd *pd = av_object_new(call, AV_PD, struct av_pd, AV_MAX_PDS);

	if (!pd)
		return NULL;
	pd->ibv.context = &context->verbs.context;
	pd->parent = parent;
	pthread_mutex_lock(&av_device_lock);
	if (parent)
		parent->object.users++;
	else
		last_number = last_number % AV_NUMBER_MASK + 1;
	pd->ibv.handle = parent ? parent->ibv.handle
				: context->device->index << AV_PD_DEVICE_SHIFT | last_number;
	pd->number = pd->ibv.handle;
	av_object_add(&pd->object, AV_PD, context);
	pthread_mutex_unlock(&av_device_lock);
	return pd;
}

int av_pd_destroy(struct av_pd *pd)
{
	if (av_inherited(&pd->object))
		return 0;
	pthread_mutex_lock(&av_device_lock);
	int error = av_object_check_unused("ibv_dealloc_pd", &pd->object);

	if (!error) {
		av_object_remove(&pd->object);
		if (pd->parent)
			pd->parent->object.users--;
		av_object_free(&pd->object, pd);
	}
	pthread_mutex_unlock(&av_device_lock);
	return error;
}

#define PRIVATE_XRCD (UINT64_C(1) << 62)
#define ANY_XRCD 0

/*
 * A domain exists while some process holds a read lock on its byte of the fabric's "xrcd" table, so
 * it ends with its last user however that user ends. Locks may belong to the process, so all of its
 * domains share one descriptor. These need av_device_lock.
 */
static const struct av_xrcd *find_shared(uint64_t id)
{
	av_list_each(node, &av_objects[AV_XRCD]) {
		const struct av_xrcd *other = av_container(node, struct av_xrcd, object.node);

		if (other->fd >= 0 && (other->id == id || id == ANY_XRCD))
			return other;
	}
	return NULL;
}

static int hold_shared_domain(struct av_xrcd *xrcd, int fd, int open_flags)
{
	const struct av_xrcd *other = find_shared(ANY_XRCD);
	struct stat file;

	if (fstat(fd, &file))
		return errno;
	xrcd->id = ((uint64_t)file.st_ino ^ (uint64_t)file.st_dev * UINT64_C(0x9e3779b97f4a7c15)) %
			   (PRIVATE_XRCD - 1) +
		   1;
	xrcd->fd = other ? other->fd : av_fabric_open_table("xrcd");
	if (xrcd->fd < 0)
		return errno;

	int exists = find_shared(xrcd->id) ? 1 : av_byte_is_locked(xrcd->fd, (off_t)xrcd->id);

	if (exists < 0)
		return errno;
	if (!exists && !(open_flags & O_CREAT))
		return EAGAIN;
	if (exists && open_flags & O_EXCL)
		return EINVAL;
	return av_lock_byte(xrcd->fd, F_RDLCK, (off_t)xrcd->id) ? 0 : errno;
}

static void free_xrcd(struct av_xrcd *xrcd)
{
	if (xrcd->fd >= 0 && !find_shared(xrcd->id))
		av_lock_byte(xrcd->fd, F_UNLCK, (off_t)xrcd->id);
	if (!find_shared(ANY_XRCD))
		av_close(xrcd->fd);
	av_object_free(&xrcd->object, xrcd);
}

struct av_xrcd *av_xrcd_open(struct av_context *context, int fd, int open_flags)
{
	static const char call[] = "ibv_open_xrcd";
	static _Atomic uint32_t private_count;

	if (av_begin_call(call, context))
		return NULL;
	struct av_xrcd *xrcd = av_object_new(call, AV_XRCD, struct av_xrcd, AV_MAX_PDS);

	if (!xrcd)
		return NULL;
	xrcd->ibv.context = &context->verbs.context;
	xrcd->fd = -1;
	xrcd->id = PRIVATE_XRCD | (uint64_t)av_fabric_self() << 24 |
		   (++private_count & AV_NUMBER_MASK);

	pthread_mutex_lock(&av_device_lock);

	int error = fd == -1 ? 0 : hold_shared_domain(xrcd, fd, open_flags);

	if (error)
		free_xrcd(xrcd);
	else
		av_object_add(&xrcd->object, AV_XRCD, context);
	pthread_mutex_unlock(&av_device_lock);
	if (error)
		errno = error;
	return error ? NULL : xrcd;
}

int av_xrcd_close(struct av_xrcd *xrcd)
{
	if (av_inherited(&xrcd->object))
		return 0;
	pthread_mutex_lock(&av_device_lock);
	int error = av_object_check_unused("ibv_close_xrcd", &xrcd->object);

	if (!error) {
		av_object_remove(&xrcd->object);
		free_xrcd(xrcd);
	}
	pthread_mutex_unlock(&av_device_lock);
	return error;
}
