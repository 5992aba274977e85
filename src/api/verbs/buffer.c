/* The registration calls that are newer than the headers that we build against. */
#include <stdlib.h>
#include <sys/mman.h>

#include "api/verbs/internal.h"

struct buffer {
	void *address;
	size_t size;
};

/* ibv_mr_init_attr, as far as we read it, and the bits of its comp_mask. */
struct region_request {
	size_t length;
	int access;
	uint64_t comp_mask, iova;
	void *addr;
};

enum {
	HAS_IOVA = 1 << 0,
	HAS_ADDRESS = 1 << 1,
	HAS_BUFFER = 1 << 5
};

/* Other C names, since newer headers declare these with types that older ones lack. */
void *av_alloc_buf(struct ibv_pd *pd, size_t size, struct buffer **buf) __asm__("ibv_alloc_buf");
void av_free_buf(struct buffer *buf) __asm__("ibv_free_buf");
struct ibv_mr *av_reg_buf_mr(struct ibv_pd *pd, struct buffer *buf, void *addr, size_t length,
			     int access) __asm__("ibv_reg_buf_mr");
struct ibv_mr *av_reg_mr_ex(struct ibv_pd *pd,
			    struct region_request *attr) __asm__("ibv_reg_mr_ex");

void *av_alloc_buf(struct ibv_pd *pd, size_t size, struct buffer **buf)
{
	struct buffer *buffer;

	if (!av_enter_as("ibv_alloc_buf", pd, buf))
		return NULL;
	buffer = malloc(sizeof(*buffer));
	if (!buffer)
		return NULL;
	buffer->size = size;
	buffer->address =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (buffer->address == MAP_FAILED) {
		free(buffer);
		return NULL;
	}
	*buf = buffer;
	return buffer->address;
}

void av_free_buf(struct buffer *buf)
{
	if (buf)
		munmap(buf->address, buf->size);
	free(buf);
}

static struct ibv_mr *create(struct ibv_pd *pd, const struct region_request *request)
{
	struct av_mr_attr attr = {
		.address = request->addr,
		.length = request->length,
		.iova = request->comp_mask & HAS_IOVA ? request->iova : (uintptr_t)request->addr,
		.access = (unsigned)request->access,
	};

	return av_verbs_create_mr(pd, &attr);
}

struct ibv_mr *av_reg_buf_mr(struct ibv_pd *pd, struct buffer *buf, void *addr, size_t length,
			     int access)
{
	const char *call = "ibv_reg_buf_mr";
	size_t offset;

	if (!av_enter_as(call, pd, buf))
		return NULL;
	offset = (uintptr_t)addr - (uintptr_t)buf->address;
	if (offset > buf->size || length > buf->size - offset)
		return av_fail_null(call, NULL, REGION_RANGE, (uintptr_t)addr, length);
	return create(pd,
		      &(struct region_request){.length = length, .access = access, .addr = addr});
}

struct ibv_mr *av_reg_mr_ex(struct ibv_pd *pd, struct region_request *attr)
{
	const char *call = "ibv_reg_mr_ex";

	if (!av_enter_as(call, pd, attr) ||
	    !av_only_flags(call, "comp_mask", attr->comp_mask, HAS_IOVA | HAS_ADDRESS | HAS_BUFFER))
		return NULL;
	if (!(attr->comp_mask & HAS_ADDRESS))
		return av_fail_null(call, "comp_mask", BAD_ARGUMENT, attr->comp_mask);
	return create(pd, attr);
}
