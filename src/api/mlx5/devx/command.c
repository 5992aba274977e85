/*
 * The calls that carry DEVX commands: finding the command, checking its mailboxes, and its status.
 */
#include "api/mlx5/devx/command.h"

#include <stdlib.h>

#include "api/mlx5/bells.h"
#include "api/mlx5/devx/opcodes.h"
#include "api/mlx5/qp.h"
#include "os/scratch.h"

enum verb {
	GENERAL,
	CREATE,
	QUERY,
	MODIFY
};

enum {
	HEADER_BYTES = DEVX_ST_SZ_BYTES(mbox_in),
	LONGEST_INPUT = DEVX_ST_SZ_BYTES(create_qp_in),
	LONGEST_OUTPUT = DEVX_ST_SZ_BYTES(query_hca_cap_out),
};

struct definition {
	const char *name;
	bool (*run)(struct av_command *command); /* NULL if an output of zeros is the answer */
	uint16_t opcode, input_bytes;
	enum verb verb;
	enum av_object_kind kind;
};

#define COMMAND(name, verb, kind, input, run)                                       \
	{                                                                           \
#name, run, MLX5_CMD_OP_##name, DEVX_ST_SZ_BYTES(input), verb, kind \
	}

static const struct definition definitions[] = {
	COMMAND(NOP, GENERAL, 0, nop_in, NULL),
	COMMAND(QUERY_LAG, GENERAL, 0, mbox_in, NULL),
	COMMAND(QUERY_HCA_CAP, GENERAL, 0, query_hca_cap_in, av_query_capabilities),
	COMMAND(QUERY_HCA_VPORT_CONTEXT, GENERAL, 0, query_hca_vport_context_in,
		av_query_hca_vport),
	COMMAND(QUERY_NIC_VPORT_CONTEXT, GENERAL, 0, query_nic_vport_context_in,
		av_query_nic_vport),
	COMMAND(QUERY_ROCE_ADDRESS, GENERAL, 0, query_roce_address_in, av_query_roce_address),
	COMMAND(ALLOC_PD, CREATE, AV_PD, alloc_pd_in, av_devx_alloc_pd),
	COMMAND(CREATE_MKEY, CREATE, AV_MR, create_mkey_in, av_devx_create_mkey),
	COMMAND(QUERY_MKEY, QUERY, AV_MR, query_mkey_in, av_devx_query_mkey),
	COMMAND(CREATE_CQ, CREATE, AV_CQ, create_cq_in, av_devx_create_cq),
	COMMAND(QUERY_CQ, QUERY, AV_CQ, query_cq_in, av_devx_query_cq),
	COMMAND(CREATE_RMP, CREATE, AV_SRQ, create_rmp_in, av_devx_create_rmp),
	COMMAND(MODIFY_RMP, MODIFY, AV_SRQ, modify_rmp_in, av_devx_modify_rmp),
	COMMAND(QUERY_RMP, QUERY, AV_SRQ, query_rmp_in, av_devx_query_rmp),
	COMMAND(CREATE_QP, CREATE, AV_QP, create_qp_in, av_devx_create_qp),
	COMMAND(RST2INIT_QP, MODIFY, AV_QP, rst2init_qp_in, av_devx_modify_qp),
	COMMAND(INIT2INIT_QP, MODIFY, AV_QP, init2init_qp_in, av_devx_modify_qp),
	COMMAND(INIT2RTR_QP, MODIFY, AV_QP, init2rtr_qp_in, av_devx_modify_qp),
	COMMAND(RTR2RTS_QP, MODIFY, AV_QP, rtr2rts_qp_in, av_devx_modify_qp),
	COMMAND(RTS2RTS_QP, MODIFY, AV_QP, rts2rts_qp_in, av_devx_modify_qp),
	COMMAND(SQERR2RTS_QP, MODIFY, AV_QP, sqerr2rts_qp_in, av_devx_modify_qp),
	COMMAND(2ERR_QP, MODIFY, AV_QP, qp_2err_in, av_devx_modify_qp),
	COMMAND(2RST_QP, MODIFY, AV_QP, qp_2rst_in, av_devx_modify_qp),
	COMMAND(QUERY_QP, QUERY, AV_QP, query_qp_in, av_devx_query_qp),
	COMMAND(CREATE_DCT, CREATE, AV_QP, create_dct_in, av_devx_create_dct),
	COMMAND(DRAIN_DCT, MODIFY, AV_QP, drain_dct_in, av_devx_drain_dct),
	COMMAND(QUERY_DCT, QUERY, AV_QP, query_dct_in, av_devx_query_dct),
};

struct mailboxes {
	const void *in;
	size_t in_bytes;
	void *out;
	size_t out_bytes;
};

bool av_field_within(struct av_command *command, const char *field, uint64_t value, uint64_t lowest,
		     uint64_t highest)
{
	return (value >= lowest && value <= highest) ||
	       av_refuse_field(command, field, DEVX_FIELD, value, lowest, highest);
}

static uint32_t number_of(struct av_object *object)
{
	switch (object->kind) {
	case AV_PD:
		return av_object_as(av_pd, object)->ibv.handle & AV_NUMBER_MASK;
	case AV_MR:
		return av_object_as(av_mr, object)->key >> 8;
	case AV_CQ:
		return av_object_as(av_cq, object)->ibv.handle;
	case AV_SRQ:
		return av_object_as(av_srq, object)->ibv.handle;
	default:
		return av_object_as(av_qp, object)->ibv.qp_num;
	}
}

/* Verbs and DEVX objects share their numbers. The newest is the likeliest, so we go backwards. */
struct av_object *av_find_object(struct av_command *command, const char *field,
				 enum av_object_kind kind, uint32_t number)
{
	struct av_object *found = NULL;

	pthread_mutex_lock(&av_device_lock);
	for (struct av_list *node = av_objects[kind].prev; node != &av_objects[kind] && !found;
	     node = node->prev) {
		struct av_object *object = av_container(node, struct av_object, node);

		if (object->context == command->context->device && number_of(object) == number &&
		    !(kind == AV_PD && av_object_as(av_pd, object)->parent))
			found = object;
	}
	pthread_mutex_unlock(&av_device_lock);
	if (!found)
		av_refuse_field(command, field, DEVX_NO_OBJECT, number);
	return found;
}

static uint8_t status_of(const struct av_cause *cause, int error)
{
	switch (cause->code) {
	case AV_CAUSE_DEVX_OPCODE:
	case AV_CAUSE_DEVX_WRONG_CALL:
		return MLX5_CMD_STAT_BAD_OP_ERR;
	case AV_CAUSE_DEVX_INPUT_LENGTH:
		return MLX5_CMD_STAT_BAD_INP_LEN_ERR;
	case AV_CAUSE_DEVX_OUTPUT_LENGTH:
		return MLX5_CMD_STAT_BAD_OUTP_LEN_ERR;
	case AV_CAUSE_DEVX_NO_OBJECT:
	case AV_CAUSE_DEVX_OTHER_OBJECT:
		return MLX5_CMD_STAT_BAD_RES_ERR;
	case AV_CAUSE_DEVX_QP_STATE:
		return MLX5_CMD_STAT_BAD_QP_STATE_ERR;
	case AV_NO_CAUSE:
		if (error == ENOMEM || error == EAGAIN)
			return MLX5_CMD_STAT_NO_RES_ERR;
		return error == EIO ? MLX5_CMD_STAT_INT_ERR : MLX5_CMD_STAT_BAD_PARAM_ERR;
	default:
		return MLX5_CMD_STAT_BAD_PARAM_ERR;
	}
}

/* As in firmware, a syndrome is an arbitrary number that stays the same for each cause. */
static uint32_t syndrome_of(const struct av_cause *cause)
{
	uint32_t hash = 0;

	for (const char *letter = av_cause_name(cause->code); *letter; letter++)
		hash = (hash * 31 + (uint8_t)*letter) & AV_NUMBER_MASK;
	return hash;
}

static void refuse(struct av_command *command, const char *call,
		   const struct definition *definition)
{
	uint8_t status = status_of(&command->cause, errno);
	struct av_report report = {.cause = &command->cause, .subject = command->subject};
	char name[128], unemulated[48] = "unknown command", subject[128];

	memset(command->out, 0, LONGEST_OUTPUT);
	DEVX_SET(mbox_out, command->out, status, status);
	DEVX_SET(mbox_out, command->out, syndrome, syndrome_of(&command->cause));
	if (command->cause.code == AV_CAUSE_DEVX_OPCODE) {
		report.subject = "no command that we know of";
		if (av_devx_name_unemulated(command->cause.value[0], unemulated,
					    sizeof(unemulated))) {
			snprintf(subject, sizeof(subject),
				 "%s, which a ConnectX has, but which is not emulated", unemulated);
			report.subject = subject;
			report.fix =
				strstr(unemulated, "DESTROY") || strstr(unemulated, "DEALLOC")
					? "destroy a DEVX object with mlx5dv_devx_obj_destroy."
					: "do without it, or use an adapter. docs/mlx5.md lists the commands that are emulated.";
		}
	}
	snprintf(name, sizeof(name), "%s (%s, status 0x%02x)", call,
		 definition ? definition->name : unemulated, status);
	if (command->cause.code != AV_NO_CAUSE)
		av_report_refusal(name, report);
}

static const struct definition *find_definition(uint32_t opcode)
{
	for (size_t i = 0; i < AV_COUNT(definitions); i++)
		if (definitions[i].opcode == opcode)
			return &definitions[i];
	return NULL;
}

static bool applies_to(const struct definition *definition, struct av_object *object)
{
	bool for_dct = definition->opcode == MLX5_CMD_OP_DRAIN_DCT ||
		       definition->opcode == MLX5_CMD_OP_QUERY_DCT;

	return definition->kind == object->kind &&
	       (object->kind != AV_QP ||
		for_dct == (av_object_as(av_qp, object)->type == AV_QPT_DCT));
}

static bool admit(struct av_command *command, const struct definition *definition, enum verb verb,
		  const struct mailboxes *mailboxes)
{
	static const char *const calls[] = {
		[GENERAL] = "mlx5dv_devx_general_cmd",
		[CREATE] = "mlx5dv_devx_obj_create",
		[QUERY] = "mlx5dv_devx_obj_query, with the object's handle",
		[MODIFY] = "mlx5dv_devx_obj_modify, with the object's handle",
	};
	uint32_t opcode = DEVX_GET(mbox_in, command->in, opcode),
		 needed = definition ? definition->input_bytes : HEADER_BYTES;
	uint32_t named =
		DEVX_GET(query_qp_in, command->in, qpn); /* every command has its number there */
	bool has_object = verb == QUERY || verb == MODIFY;

	if (mailboxes->in_bytes < needed)
		return av_refuse(&command->cause, DEVX_INPUT_LENGTH, mailboxes->in_bytes, needed);
	if (!definition)
		return av_refuse(&command->cause, DEVX_OPCODE, opcode);
	if (mailboxes->out_bytes < HEADER_BYTES)
		return av_refuse(&command->cause, DEVX_OUTPUT_LENGTH, mailboxes->out_bytes,
				 HEADER_BYTES);
	if (definition->verb != verb ||
	    (has_object && !applies_to(definition, command->handle->object)))
		return av_refuse_field(command, calls[definition->verb], DEVX_WRONG_CALL, opcode);
	if (has_object && named != command->handle->number)
		return av_refuse_field(command, "the object's number", DEVX_OTHER_OBJECT, named,
				       command->handle->number);
	return true;
}

/* Returns 0 or an errno, which it also sets. */
static int execute(const char *call, enum verb verb, struct av_mlx5_context *context,
		   struct mlx5dv_devx_obj *handle, const struct mailboxes *mailboxes)
{
	uint64_t in[LONGEST_INPUT / sizeof(uint64_t)] = {0};
	AV_SCRATCH(uint8_t, out, LONGEST_OUTPUT);
	struct av_command command = {.context = context,
				     .in = in,
				     .out = out,
				     .handle = handle,
				     .whole_in = mailboxes->in,
				     .whole_bytes = mailboxes->in_bytes};

	if (handle && handle->object && av_inherited(handle->object))
		return av_fail_call(call, NULL, INHERITED, 0);
	memset(out, 0, LONGEST_OUTPUT);
	memcpy(in, mailboxes->in, AV_MIN(mailboxes->in_bytes, sizeof(in)));
	const struct definition *definition =
		find_definition(DEVX_GET(mbox_in, command.in, opcode));

	pthread_mutex_lock(&av_mlx5_lock);
	bool done = admit(&command, definition, verb, mailboxes) &&
		    (!definition->run || definition->run(&command));

	pthread_mutex_unlock(&av_mlx5_lock);
	if (!done) {
		refuse(&command, call, definition);
	} else if (verb == CREATE) {
		handle->number = number_of(handle->object);
		DEVX_SET(create_qp_out, command.out, qpn, handle->number);
	}
	memset(mailboxes->out, 0, mailboxes->out_bytes);
	memcpy(mailboxes->out, out, AV_MIN(mailboxes->out_bytes, (size_t)LONGEST_OUTPUT));
	return done ? 0 : (errno = EREMOTEIO);
}

#define MAILBOXES (&(struct mailboxes){in, inlen, out, outlen})

int mlx5dv_devx_general_cmd(struct ibv_context *context, const void *in, size_t inlen, void *out,
			    size_t outlen)
{
	struct av_mlx5_context *ours =
		av_enter(context, in, out) ? av_mlx5_require(__func__, context) : NULL;

	return ours ? execute(__func__, GENERAL, ours, NULL, MAILBOXES) : errno;
}

static void free_handle(struct mlx5dv_devx_obj *handle)
{
	for (size_t i = 0; i < AV_COUNT(handle->umems); i++)
		if (handle->umems[i])
			handle->umems[i]->users--;
	av_devx_drop_bases(handle);
	av_list_remove(&handle->node);
	free((void *)handle->bases);
	free(handle);
}

static int destroy_object(struct av_object *object)
{
	switch (object->kind) {
	case AV_PD:
		return av_pd_destroy(av_object_as(av_pd, object));
	case AV_MR:
		av_devx_forget_region(av_object_as(av_mr, object));
		return av_mr_destroy(av_object_as(av_mr, object));
	case AV_CQ:
		return av_mlx5_destroy_cq(av_object_as(av_cq, object));
	case AV_SRQ:
		return av_mlx5_destroy_srq(av_object_as(av_srq, object));
	default:
		return av_mlx5_destroy_qp(av_object_as(av_qp, object));
	}
}

static int expose(struct av_object *object)
{
	if (object->kind == AV_QP)
		return av_mlx5_expose_qp(object->provider);
	return object->provider ? av_bell_watch(object->provider) : 0;
}

struct mlx5dv_devx_obj *mlx5dv_devx_obj_create(struct ibv_context *context, const void *in,
					       size_t inlen, void *out, size_t outlen)
{
	struct av_mlx5_context *ours =
		av_enter(context, in, out) ? av_mlx5_require(__func__, context) : NULL;
	struct mlx5dv_devx_obj *handle = ours ? calloc(1, sizeof(*handle)) : NULL;

	if (!handle)
		return NULL;
	handle->context = ours;
	pthread_mutex_lock(&av_mlx5_lock);
	av_list_append(&ours->objects, &handle->node);
	int error = execute(__func__, CREATE, ours, handle, MAILBOXES);

	if (!error) {
		error = expose(handle->object);
		if (error)
			destroy_object(handle->object);
	}
	if (error)
		free_handle(handle);
	pthread_mutex_unlock(&av_mlx5_lock);
	if (!error)
		return handle;
	errno = error;
	return NULL;
}

int mlx5dv_devx_obj_destroy(struct mlx5dv_devx_obj *obj)
{
	if (!av_enter(obj))
		return EINVAL;
	pthread_mutex_lock(&av_mlx5_lock);
	int error = destroy_object(obj->object);

	if (!error) {
		av_devx_unsubscribe(obj->context, obj->object);
		free_handle(obj);
	}
	pthread_mutex_unlock(&av_mlx5_lock);
	return error;
}

int mlx5dv_devx_obj_query(struct mlx5dv_devx_obj *obj, const void *in, size_t inlen, void *out,
			  size_t outlen)
{
	return av_enter(obj, in, out) ? execute(__func__, QUERY, obj->context, obj, MAILBOXES)
				      : EINVAL;
}

int mlx5dv_devx_obj_modify(struct mlx5dv_devx_obj *obj, const void *in, size_t inlen, void *out,
			   size_t outlen)
{
	return av_enter(obj, in, out) ? execute(__func__, MODIFY, obj->context, obj, MAILBOXES)
				      : EINVAL;
}

static int execute_on_verbs(const char *call, enum verb verb, struct av_object *object,
			    const struct mailboxes *mailboxes)
{
	struct mlx5dv_devx_obj handle = {.object = object, .number = number_of(object)};
	struct av_mlx5_context *context = av_mlx5_require(call, &object->context->verbs.context);

	if (context && !object->provider)
		return av_fail_call(call, "qp_type", UNSUPPORTED, IBV_QPT_XRC_RECV);
	return context ? execute(call, verb, context, &handle, mailboxes) : errno;
}

#define DEFINE_VERBS_CALL(kind, name, verb)                                                    \
	int mlx5dv_devx_##kind##_##name(struct ibv_##kind *kind, const void *in, size_t inlen, \
					void *out, size_t outlen)                              \
	{                                                                                      \
		return av_enter(kind, in, out)                                                 \
			       ? execute_on_verbs(__func__, verb, &av_##kind(kind)->object,    \
						  MAILBOXES)                                   \
			       : EINVAL;                                                       \
	}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
DEFINE_VERBS_CALL(cq, query, QUERY)
DEFINE_VERBS_CALL(cq, modify, MODIFY)
DEFINE_VERBS_CALL(qp, query, QUERY)
DEFINE_VERBS_CALL(qp, modify, MODIFY)
DEFINE_VERBS_CALL(srq, query, QUERY)
DEFINE_VERBS_CALL(srq, modify, MODIFY)
/* NOLINTEND(bugprone-macro-parentheses) */

void av_devx_close(struct av_mlx5_context *context)
{
	av_devx_free_channels(context);
	av_list_each(node, &context->objects) {
		struct mlx5dv_devx_obj *handle = av_container(node, struct mlx5dv_devx_obj, node);

		handle->base_count = 0; /* they have gone with the device's context */
		free_handle(handle);
	}
	av_devx_free_umems(context);
}

void av_devx_start_over(void)
{
	av_devx_forget_all_umems();
	av_devx_reset_events_lock();
}
