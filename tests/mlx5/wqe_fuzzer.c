/*
 * Sound WQEs with a few bytes altered, on a QP that is connected to itself. The only region is a
 * heap block, so ASan sees any access beyond it.
 */
#include <string.h>

#include "mlx5/script.h"

enum {
	REGION_BYTES = 3000,
	MOST_WQES = 12
};

static struct devx_end end;
static uint8_t *region;

static uint8_t *pick_address(struct script *script)
{
	return region + next_byte(script) * 8UL;
}

static void add_address(struct wqe *wqe, bool extended)
{
	struct mlx5_wqe_av vector = {
		.dqp_dct = htobe32(end.qp.number | (extended ? MLX5_EXTENDED_UD_AV : 0)),
		.rlid = htobe16(end.path.lid)};

	memcpy(vector.rgid, &end.path.gid, sizeof(vector.rgid));
	wqe_add(wqe, &vector, extended ? sizeof(vector) : 16);
}

static void build(struct script *script, bool datagram, struct wqe *wqe)
{
	static const uint8_t opcodes[] = {0x00, 0x01, 0x0a, 0x0b, 0x1b, 0x08,
					  0x09, 0x10, 0x11, 0x12, 0x14, 0x15};
	uint8_t choice = next_byte(script), opcode = opcodes[choice / 2 % sizeof(opcodes)];
	bool atomic = opcode > 0x10 && opcode < 0x1b;

	wqe_begin(wqe, &end.qp, opcode, atomic ? 8 + choice % 2 : 0);
	if (datagram)
		add_address(wqe, choice % 2);
	if (atomic || opcode == 0x08 || opcode == 0x09 || opcode == 0x10)
		wqe_remote(wqe, (uintptr_t)pick_address(script), end.key);
	if (atomic)
		wqe_add(wqe, (uint64_t[4]){choice, 0, UINT64_MAX},
			opcode == 0x14 && choice % 2 ? 32 : 16);
	for (unsigned segments = next_byte(script) % 40; segments && wqe->size < 720; segments--) {
		uint8_t length = next_byte(script);

		if (length % 4 == 0)
			wqe_inline(wqe, &(uint8_t[256]){1}, length);
		else
			wqe_data(wqe, pick_address(script), length, end.key);
	}
	alter(script, wqe->bytes, wqe->size);
}

static void start(uint8_t type)
{
	static const uint8_t blank[QP_BYTES + 8];

	memcpy(end.qp.receives, blank, sizeof(blank));
	memset(end.cq.record, 0, 8);
	end.cq = fresh_cq(end.cq.ring, end.cq.record, end.uar->base_addr);
	end.qp.sent = end.qp.received = 0;
	devx_add_cq(&end, NULL);
	struct mailbox create = qp_command(end.pd, end.uar->page_id, end.cq.number, end.qp_place);

	DEVX_SET(qpc, QPC(create), st, type);
	devx_add_qp(&end, &create);
	devx_connect(&end, &end.path);
}

/* Each transition first runs what has been rung. */
static void check_outcome(void)
{
	struct mlx5_cqe64 cqe;

	devx_modify(end.qp_object, command_for(MLX5_CMD_OP_2ERR_QP, end.qp.number));
	while (hand_poll(&end.cq, &cqe)) {
		REQUIRE((be32toh(cqe.sop_drop_qpn) & 0xffffff) == end.qp.number);
		if (cqe_opcode(&cqe) > MLX5_CQE_RESP_SEND_INV)
			REQUIRE(cqe_opcode(&cqe) >= MLX5_CQE_REQ_ERR && cqe_syndrome(&cqe) &&
				cqe_syndrome(&cqe) != 0xff);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct script script = {data, data + size};
	uint8_t type = next_byte(&script) % 3;
	struct wqe wqe = {0};

	if (!region) {
		choose_settings();
		region = calloc(1, REGION_BYTES);
		devx_loop(&(struct devx_end){0}, region,
			  REGION_BYTES); /* keeps the device's thread */
		devx_open(&end, region, REGION_BYTES);
	}
	start(type);
	for (unsigned i = 0; i < MOST_WQES && script.next < script.end; i++) {
		struct mlx5_wqe_data_seg receive;

		mlx5dv_set_data_seg(&receive, next_byte(&script) * 4U, end.key,
				    (uintptr_t)pick_address(&script));
		alter(&script, (uint8_t *)&receive, sizeof(receive));
		hand_receive(&end.qp, (void *)be64toh(receive.addr), be32toh(receive.byte_count),
			     be32toh(receive.lkey)); /* NOLINT(performance-no-int-to-ptr) */
		build(&script, type == MLX5_QPC_ST_UD, &wqe);
		hand_write(&end.qp, &wqe);
	}
	alter(&script, (uint8_t *)&end.qp.sent, sizeof(end.qp.sent));
	hand_record(&end.qp, end.qp.sent);
	hand_ring(&end.qp, &wqe);
	check_outcome();
	REQUIRE(!mlx5dv_devx_obj_destroy(end.qp_object) && !mlx5dv_devx_obj_destroy(end.cq_object));
	return 0;
}
