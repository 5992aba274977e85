/* The DEVX commands that set up one QP, and such a QP made through libmlx5. */
#pragma once

#include <devx/devx_prm.h>

#include "mlx5/hand.h"

struct mailbox {
	_Alignas(8) uint8_t bytes[DEVX_ST_SZ_BYTES(create_qp_in) + 2 * DEVX_ST_SZ_BYTES(klm)];
};

enum {
	LOG_CQES = 5,
	LOG_BLOCKS = 6,
	LOG_RECEIVES = 6,
	RECEIVE_STRIDE = 64,
	CQ_BYTES = 64 << LOG_CQES,
	RECEIVE_BYTES = RECEIVE_STRIDE << LOG_RECEIVES,
	QP_BYTES = RECEIVE_BYTES + (64 << LOG_BLOCKS),
	KEY_TAG = 0x42,
};

struct place {
	uint32_t umem, record_umem;
	uint64_t record_offset;
};

struct path {
	uint32_t qpn;
	uint16_t lid;
	union ibv_gid gid;
};

struct mailbox command_for(uint16_t opcode, uint32_t number);
struct mailbox cq_command(uint32_t uar, uint32_t eqn, struct place place);
struct mailbox mkey_command(uint32_t pd, uint32_t umem, const void *start, size_t length);
/* An indirect key from address 0, of two entries of 128 bytes. */
struct mailbox list_command(uint32_t pd, uint32_t key, const void *first, const void *second);
struct mailbox qp_command(uint32_t pd, uint32_t uar, uint32_t cqn, struct place place);
struct mailbox rmp_command(uint32_t pd, struct place place);
/* These set none of rre, rwe and rae. */
struct mailbox init_command(uint32_t qpn);
struct mailbox rtr_command(uint32_t qpn, const struct path *path);
struct mailbox rts_command(uint32_t qpn);
#define QPC(box) DEVX_ADDR_OF(create_qp_in, (box).bytes, qpc)
void allow_all(struct mailbox *transition);

/* Rings of the sizes above, in memory that the caller has registered. */
struct hand_cq fresh_cq(void *ring, void *record, void *uar);
struct hand fresh_qp(void *rings, void *record, void *uar, struct hand_cq *cq);

/* All that one QP needs. Its rings are mapped pages, each with its record in the page after it. */
struct devx_end {
	struct ibv_context *context;
	struct mlx5dv_devx_uar *uar;
	struct mlx5dv_devx_umem *cq_umem, *qp_umem, *buffer_umem;
	struct mlx5dv_devx_obj *pd_object, *cq_object, *key_object, *qp_object;
	struct place cq_place, qp_place;
	uint32_t pd, eqn, key;
	struct hand_cq cq;
	struct hand qp;
	struct path path; /* to this end */
};

/* Makes all but the CQ and the QP. */
void devx_open(struct devx_end *end, void *buffer, size_t length);
/* NULL takes the usual command. */
void devx_add_cq(struct devx_end *end, const struct mailbox *command);
void devx_add_qp(struct devx_end *end, const struct mailbox *command);
void devx_connect(struct devx_end *end, const struct path *path);
/* All four, for a QP that is connected to itself. */
void devx_loop(struct devx_end *end, void *buffer, size_t length);

/* number may be NULL. */
struct mlx5dv_devx_obj *devx_create(struct devx_end *end, struct mailbox command, uint32_t *number);
void devx_modify(struct mlx5dv_devx_obj *object, struct mailbox command);
struct mailbox devx_query(struct mlx5dv_devx_obj *object, uint16_t opcode, uint32_t number);
