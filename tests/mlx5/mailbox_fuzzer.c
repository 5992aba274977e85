/* Sound DEVX commands with a few bytes altered, in any order, over one heap block as their umem. */
#include <errno.h>
#include <string.h>

#include "mlx5/script.h"

enum {
	UMEM_BYTES = 16384,
	MOST_STEPS = 24,
	QP_OFFSET = 4096
};

static struct devx_end end;
static uint8_t *memory;

static struct {
	struct mlx5dv_devx_obj *handle;
	uint32_t number;
} objects[MOST_STEPS];
static size_t count;
static uint32_t last_cq;

static struct mailbox pick_command(uint8_t choice, uint32_t number)
{
	static const uint16_t others[] = {0x100, 0x201, 0x402, 0x505, 0x506, 0x507, 0x50a, 0x50b,
					  0x50e, 0x754, 0x760, 0x762, 0x800, 0x90d, 0x90f};
	uint32_t umem = end.buffer_umem->umem_id;
	struct place place = {umem, umem, UMEM_BYTES - 8U * (1 + choice % 8)};
	struct mailbox box;

	switch (choice % 8) {
	case 0:
		return cq_command(end.uar->page_id, end.eqn, place);
	case 1:
		return choice & 8
			       ? list_command(end.pd, choice & 16 ? end.key : number << 8 | KEY_TAG,
					      memory, memory + 128)
			       : mkey_command(end.pd, umem, memory, UMEM_BYTES);
	case 2:
		box = qp_command(end.pd, end.uar->page_id, last_cq, place);
		DEVX_SET64(create_qp_in, box.bytes, wq_umem_offset, QP_OFFSET);
		DEVX_SET(qpc, QPC(box), srqn_rmpn_xrqn, number);
		return box;
	case 3:
		return rmp_command(end.pd, place);
	case 4:
		return init_command(number);
	case 5:
		return rtr_command(number, &(struct path){number, end.path.lid, end.path.gid});
	case 6:
		return rts_command(number);
	default:
		return command_for(others[choice / 8 % (sizeof(others) / sizeof(*others))], number);
	}
}

static int submit(uint8_t call, struct mlx5dv_devx_obj *handle, const void *in, size_t in_size,
		  void *out, size_t out_size)
{
	if (call == 0 || !handle) {
		objects[count].handle =
			mlx5dv_devx_obj_create(end.context, in, in_size, out, out_size);
		if (!objects[count].handle)
			return errno;
		objects[count].number = DEVX_GET(create_qp_out, out, qpn);
		if (DEVX_GET(mbox_in, in, opcode) == MLX5_CMD_OP_CREATE_CQ)
			last_cq = objects[count].number;
		count++;
		return 0;
	}
	if (call == 1)
		return mlx5dv_devx_obj_modify(handle, in, in_size, out, out_size);
	if (call == 2)
		return mlx5dv_devx_obj_query(handle, in, in_size, out, out_size);
	return mlx5dv_devx_general_cmd(end.context, in, in_size, out, out_size);
}

/* The mailboxes are heap blocks of exactly the stated sizes. */
static void step(struct script *script)
{
	size_t target = count ? next_byte(script) % count : 0;
	struct mailbox box = pick_command(next_byte(script), objects[target].number);
	uint8_t call = next_byte(script);
	size_t in_size = call & 0x80 ? next_byte(script) : sizeof(box),
	       out_size = call & 0x40 ? next_byte(script) : sizeof(box);
	uint8_t *in = malloc(in_size), *out = malloc(out_size);

	alter(script, box.bytes, sizeof(box));
	int error = submit(call % 4, count ? objects[target].handle : NULL,
			   memcpy(in, &box, in_size), in_size, out, out_size);

	REQUIRE(error == 0 || error == EREMOTEIO);
	REQUIRE(!out_size || !error == !out[0]);
	free(in);
	free(out);
	if (call & 0x20)
		alter(script, memory + UMEM_BYTES - 64, 64); /* the doorbell records */
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct script script = {data, data + size};

	if (!memory) {
		choose_settings();
		memory = aligned_alloc(64, UMEM_BYTES);
		devx_open(&end, memory, UMEM_BYTES);
	}
	memset(memory, 0, UMEM_BYTES);
	for (unsigned i = 0; i < MOST_STEPS && script.next < script.end; i++)
		step(&script);
	for (; count; count--)
		REQUIRE(!mlx5dv_devx_obj_destroy(objects[count - 1].handle));
	return 0;
}
