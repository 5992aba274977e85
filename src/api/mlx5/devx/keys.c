/*
 * The commands for keys. A key in the device stands for one stretch of memory, so an indirect key
 * is offered as long as its list comes to that: clients use such keys to give memory another
 * address or other rights, far more than to gather it.
 */
#include <stdlib.h>

#include "api/mlx5/devx/command.h"
#include "ipc/arena.h"

enum {
	ANY_QP = 0xffffff
};

/* The rule that remote writes need local ones is libibverbs', not the firmware's. */
static unsigned access_of(const void *mkc)
{
	unsigned access = (DEVX_GET(mkc, mkc, rw) ? IBV_ACCESS_REMOTE_WRITE : 0) |
			  (DEVX_GET(mkc, mkc, a) ? IBV_ACCESS_REMOTE_ATOMIC : 0);

	if (access || DEVX_GET(mkc, mkc, lw))
		access |= IBV_ACCESS_LOCAL_WRITE;
	return DEVX_GET(mkc, mkc, rr) ? access | IBV_ACCESS_REMOTE_READ : access;
}

static uint32_t mode_of(const void *mkc)
{
	return DEVX_GET(mkc, mkc, access_mode_4_2) << 2 | DEVX_GET(mkc, mkc, access_mode_1_0);
}

static bool check_form(struct av_command *command, const void *mkc)
{
	if (mode_of(mkc) < MLX5_MKC_ACCESS_MODE_MTT || mode_of(mkc) > MLX5_MKC_ACCESS_MODE_KSM)
		return av_refuse_field(command, "access_mode", DEVX_NOT_EMULATED, mode_of(mkc));
	if (DEVX_GET(mkc, mkc, free))
		return av_refuse_field(command, "free", DEVX_NOT_EMULATED, 1);
	if (DEVX_GET(mkc, mkc, length64))
		return av_refuse_field(command, "length64", DEVX_NOT_EMULATED, 1);
	return av_field_within(command, "qpn", DEVX_GET(mkc, mkc, qpn), ANY_QP, ANY_QP) &&
	       av_field_within(command, "len", DEVX_GET64(mkc, mkc, len), 1,
			       UINT64_MAX - DEVX_GET64(mkc, mkc, start_addr));
}

static bool map_umem(struct av_command *command, struct av_mr_attr *attr)
{
	struct av_umem_use use = {
		.what = "the key",
		.id_field = "mkey_umem_id",
		.id = DEVX_GET(create_mkey_in, command->in, mkey_umem_id),
		.offset = DEVX_GET64(create_mkey_in, command->in, mkey_umem_offset),
		.length = attr->length,
		.alignment = 1,
	};

	attr->address = av_use_umem(command, &use);
	return attr->address;
}

/* A key that an entry names, which the command's object depends on from now on. */
static struct av_mr *use_base(struct av_command *command, uint32_t pd, uint32_t key)
{
	struct mlx5dv_devx_obj *handle = command->handle;
	struct av_object *object =
		av_find_object(command, "the index of an entry's mkey", AV_MR, key >> 8);
	struct av_mr *base = object ? av_object_as(av_mr, object) : NULL;

	if (!base)
		return NULL;
	if (base->key != key || (base->ibv.pd->handle ^ pd) & AV_NUMBER_MASK) {
		av_refuse_field(command, "an entry's mkey, in this PD,", DEVX_NO_OBJECT, key);
		return NULL;
	}
	handle->bases[handle->base_count++] = base;
	object->users++;
	return base;
}

/* Adds the part of an entry that its key covers. at is the entry's address in the new key. */
static bool extend(struct av_command *command, const struct av_mr *base, uint64_t address,
		   uint64_t length, uint64_t at, struct av_mr_attr *attr)
{
	const struct av_key_entry *entry = av_key_entry(av_arena, base->key);
	uint64_t skipped = address < entry->start ? entry->start - address : 0,
		 offset = address + skipped - entry->start;

	if (skipped >= length || offset >= entry->length)
		return true;
	if (!attr->length) {
		attr->address = av_pointer(entry->address + offset);
		attr->iova = at + skipped;
	}
	if (at + skipped != attr->iova + attr->length ||
	    entry->address + offset != (uintptr_t)attr->address + attr->length)
		return av_refuse_field(command,
				       "the first entry that does not continue the one before",
				       DEVX_NOT_EMULATED, command->handle->base_count - 1);
	attr->length += AV_MIN(length - skipped, entry->length - offset);
	attr->access |= base->access & IBV_ACCESS_ON_DEMAND;
	if (!(base->access & IBV_ACCESS_LOCAL_WRITE))
		attr->access &= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_ON_DEMAND;
	return true;
}

/* Entries may reach beyond their keys. The adapter would refuse such an access, as we then do. */
static bool map_list(struct av_command *command, const void *mkc, struct av_mr_attr *attr)
{
	uint32_t count = DEVX_GET(create_mkey_in, command->in, translations_octword_actual_size);
	uint64_t needed =
		DEVX_ST_SZ_BYTES(create_mkey_in) + (uint64_t)count * DEVX_ST_SZ_BYTES(klm);
	uint64_t at = attr->iova, end = at + attr->length;

	if (command->whole_bytes < needed)
		return av_refuse(&command->cause, DEVX_INPUT_LENGTH, command->whole_bytes, needed);
	command->handle->bases = calloc(count + 1UL, sizeof(struct av_mr *));
	if (!command->handle->bases)
		return false;
	attr->length = 0;
	for (size_t i = 0; i < count && at < end; i++) {
		uint64_t klm[DEVX_ST_SZ_QW(klm)];

		memcpy(klm, command->whole_in + DEVX_ST_SZ_BYTES(create_mkey_in) + i * sizeof(klm),
		       sizeof(klm));
		uint64_t size = mode_of(mkc) == MLX5_MKC_ACCESS_MODE_KSM
					? UINT64_C(1) << DEVX_GET(mkc, mkc, log_page_size)
					: DEVX_GET(klm, klm, byte_count);
		const struct av_mr *base =
			use_base(command, DEVX_GET(mkc, mkc, pd), DEVX_GET(klm, klm, mkey));

		size = AV_MIN(size, end - at);
		if (!base || !extend(command, base, DEVX_GET64(klm, klm, address), size, at, attr))
			return false;
		at += size;
	}
	attr->kind = attr->length ? AV_MR_MEMORY : AV_MR_EMPTY;
	return true;
}

bool av_devx_create_mkey(struct av_command *command)
{
	const void *mkc = DEVX_ADDR_OF(create_mkey_in, command->in, memory_key_mkey_entry);
	struct av_object *pd = check_form(command, mkc) ? av_find_object(command, "pd", AV_PD,
									 DEVX_GET(mkc, mkc, pd))
							: NULL;
	struct av_mr_attr attr = {
		.length = DEVX_GET64(mkc, mkc, len),
		.iova = DEVX_GET64(mkc, mkc, start_addr),
		.access = access_of(mkc),
		.has_tag = true,
		.tag = (uint8_t)DEVX_GET(mkc, mkc, mkey_7_0),
	};

	if (!pd || !(mode_of(mkc) == MLX5_MKC_ACCESS_MODE_MTT ? map_umem(command, &attr)
							      : map_list(command, mkc, &attr)))
		return false;
	struct av_mr *mr = av_mr_create(av_object_as(av_pd, pd), &attr);

	command->handle->object = mr ? &mr->object : NULL;
	memcpy(command->handle->mkc, mkc, sizeof(command->handle->mkc));
	return mr;
}

bool av_devx_query_mkey(struct av_command *command)
{
	memcpy(DEVX_ADDR_OF(query_mkey_out, command->out, memory_key_mkey_entry),
	       command->handle->mkc, sizeof(command->handle->mkc));
	return true;
}

void av_devx_drop_bases(struct mlx5dv_devx_obj *handle)
{
	for (; handle->base_count; handle->base_count--)
		handle->bases[handle->base_count - 1]->object.users--;
}

static bool rests_on(const struct mlx5dv_devx_obj *handle, const struct av_mr *base)
{
	for (size_t i = 0; i < handle->base_count; i++)
		if (handle->bases[i] == base)
			return true;
	return false;
}

/* NOLINTNEXTLINE(misc-no-recursion): a key rests only on older ones */
void av_devx_forget_region(struct av_mr *region)
{
	struct av_list *objects = &av_mlx5_context(region->ibv.context)->objects;

	pthread_mutex_lock(&av_mlx5_lock);
	for (struct av_list *node = objects->prev; region->object.users && node != objects;
	     node = node->prev) {
		struct mlx5dv_devx_obj *handle = av_container(node, struct mlx5dv_devx_obj, node);

		if (!rests_on(handle, region))
			continue;
		struct av_mr *indirect = av_object_as(av_mr, handle->object);

		av_devx_drop_bases(handle);
		av_devx_forget_region(indirect);
		if (!av_inherited(handle->object))
			av_mr_change(indirect, av_pd(indirect->ibv.pd),
				     &(struct av_mr_attr){.kind = AV_MR_EMPTY, .has_tag = true});
	}
	pthread_mutex_unlock(&av_mlx5_lock);
}
