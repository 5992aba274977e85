/* DEVX commands and the objects that they make. All of it runs under av_mlx5_lock. */
#pragma once

#include <devx/devx_prm.h>

#include "api/mlx5/devx/devx.h"

struct av_umem {
	struct mlx5dv_devx_umem devx;
	struct av_list node, everywhere;
	struct av_mlx5_context *context;
	char *address;
	char *copy; /* what the device goes on with once the program has unmapped it */
	size_t size;
	av_range_id range_id;
	uint32_t generation;
	unsigned users;
	bool has_rings;
};

struct mlx5dv_devx_obj {
	struct av_object *object;
	uint32_t number;
	struct av_list node;
	struct av_mlx5_context *context;
	struct av_umem *umems[2];

	/* Of a key. An indirect one is counted among the users of each key in its list. */
	uint32_t mkc[DEVX_ST_SZ_DW(mkc)];
	struct av_mr **bases;
	size_t base_count;
};

struct av_command {
	struct av_mlx5_context *context;
	const void *in; /* aligned copies, at least as long as the command's layouts */
	void *out;
	const char *whole_in; /* the program's own, for a list after the layout */
	size_t whole_bytes;
	struct mlx5dv_devx_obj *handle; /* the one being made or used; NULL for a general command */
	struct av_cause cause; /* none after a failure means that the device has reported it */
	const char *subject;
};

static inline struct av_device *av_command_device(const struct av_command *command)
{
	return command->context->device->device;
}

/* Refuses a command on account of one of its fields. It is false. */
#define av_refuse_field(command, field, ...) \
	((command)->subject = (field), av_refuse(&(command)->cause, __VA_ARGS__))

bool av_field_within(struct av_command *command, const char *field, uint64_t value, uint64_t lowest,
		     uint64_t highest);

/* These return NULL after refusing the command. */
struct av_object *av_find_object(struct av_command *command, const char *field,
				 enum av_object_kind kind, uint32_t number);
struct av_uar *av_find_uar(struct av_command *command, uint32_t id);

struct av_umem_use {
	const char *what, *id_field;
	uint32_t id;
	uint64_t offset, length, alignment;
	bool written; /* by the device */
};

/* Part of a umem, which the command's object holds from now on. */
void *av_use_umem(struct av_command *command, const struct av_umem_use *use);
__be32 *av_use_record(struct av_command *command, uint32_t id, uint64_t offset, bool written);

/* The commands. Each is false if it is refused. One that creates sets handle->object. */
bool av_query_capabilities(struct av_command *command);
bool av_query_hca_vport(struct av_command *command);
bool av_query_nic_vport(struct av_command *command);
bool av_query_roce_address(struct av_command *command);
bool av_devx_alloc_pd(struct av_command *command);
bool av_devx_create_mkey(struct av_command *command);
bool av_devx_query_mkey(struct av_command *command);
bool av_devx_create_cq(struct av_command *command);
bool av_devx_query_cq(struct av_command *command);
bool av_devx_create_rmp(struct av_command *command);
bool av_devx_modify_rmp(struct av_command *command);
bool av_devx_query_rmp(struct av_command *command);
bool av_devx_create_qp(struct av_command *command);
bool av_devx_modify_qp(struct av_command *command);
bool av_devx_query_qp(struct av_command *command);
bool av_devx_create_dct(struct av_command *command);
bool av_devx_drain_dct(struct av_command *command);
bool av_devx_query_dct(struct av_command *command);

unsigned av_devx_access_flags(bool read, bool write, bool atomic);

void av_devx_drop_bases(struct mlx5dv_devx_obj *handle);
void av_devx_free_umems(struct av_mlx5_context *context);
void av_devx_forget_all_umems(void);
/* Drops the subscriptions to an object that is going. */
void av_devx_unsubscribe(struct av_mlx5_context *context, const struct av_object *object);
void av_devx_free_channels(struct av_mlx5_context *context);
void av_devx_reset_events_lock(void);

#define av_object_as(type, pointer) av_container(pointer, struct type, object)

static inline uint32_t av_log2(uint32_t power_of_two)
{
	return power_of_two ? (uint32_t)__builtin_ctz(power_of_two) : 0;
}
