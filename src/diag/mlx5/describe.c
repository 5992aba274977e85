/* mlx5 WQEs and CQEs in words. */
#include "diag/mlx5/describe.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <string.h>

#include "cause/cause.h"

struct walk {
	FILE *out;
	const uint8_t *wqe;
	size_t at, end;
};

static const char *opcode_name(uint8_t opcode)
{
	const char *name = av_wqe_shape(opcode)->name;

	return name ? name : "unknown";
}

/* Starts a segment's line and steps over it. NULL, with the line ended, if it is not all there. */
static const uint8_t *take(struct walk *walk, const char *name, size_t bytes)
{
	const uint8_t *segment = walk->wqe + walk->at;

	fprintf(walk->out, "+%-3zu %-8s ", walk->at, name);
	if (bytes > walk->end - walk->at) {
		fputs("lies beyond the end\n", walk->out);
		return NULL;
	}
	walk->at += bytes;
	return segment;
}

static void describe_control(struct walk *walk, const struct av_wqe_control *control)
{
	uint32_t immediate = av_be32_at(walk->wqe + offsetof(struct mlx5_wqe_ctrl_seg, imm));

	take(walk, "control", AV_WQE_UNIT);
	fprintf(walk->out,
		"opcode 0x%02x (%s), opmod %u, index %u, QP 0x%06x, ds %u, flags 0x%02x (%s%s%s)",
		control->opcode, opcode_name(control->opcode), control->opmod, control->index,
		control->qp_number, control->ds, control->flags,
		control->flags & MLX5_WQE_CTRL_CQ_UPDATE ? "CQE" : "no CQE",
		control->flags & MLX5_WQE_CTRL_SOLICITED ? ", solicited" : "",
		control->flags >= MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE ? ", fence" : "");
	if (immediate)
		fprintf(walk->out, ", imm 0x%08x", immediate);
	fputc('\n', walk->out);
}

static bool describe_address(struct walk *walk, bool dc)
{
	size_t bytes = walk->at + AV_WQE_UNIT <= walk->end
			       ? av_wqe_address_bytes(walk->wqe + walk->at)
			       : AV_WQE_UNIT;
	const uint8_t *segment = take(walk, "address", bytes);
	struct mlx5_wqe_av vector = {0};
	char gid[INET6_ADDRSTRLEN];

	if (!segment)
		return false;
	memcpy(&vector, segment, bytes);
	uint32_t number = be32toh(vector.dqp_dct) & 0xffffff;

	if (dc)
		fprintf(walk->out, "DCT 0x%06x, DC key 0x%" PRIx64, number, av_be64_at(segment));
	else
		fprintf(walk->out, "QP 0x%06x, qkey 0x%08x", number, av_be32_at(segment));
	fprintf(walk->out, ", LID %u, SL %u", be16toh(vector.rlid), vector.stat_rate_sl & 0xfU);
	if (bytes == sizeof(vector))
		fprintf(walk->out, ", GRH %d, source GID index %u, GID %s",
			!!(be32toh(vector.grh_gid_fl) & AV_ADDRESS_HAS_GRH),
			be32toh(vector.grh_gid_fl) >> AV_ADDRESS_GID_SHIFT & 0xff,
			inet_ntop(AF_INET6, vector.rgid, gid, sizeof(gid)));
	fputc('\n', walk->out);
	return true;
}

static bool describe_xrc(struct walk *walk)
{
	const uint8_t *segment = take(walk, "XRC", AV_WQE_UNIT);

	if (segment)
		fprintf(walk->out, "SRQ 0x%06x\n", av_be32_at(segment));
	return segment;
}

static bool describe_remote(struct walk *walk)
{
	const uint8_t *segment = take(walk, "remote", AV_WQE_UNIT);

	if (segment)
		fprintf(walk->out, "address 0x%" PRIx64 ", rkey 0x%x\n", av_be64_at(segment),
			av_be32_at(segment + 8));
	return segment;
}

static bool describe_operands(struct walk *walk, const struct av_wqe_control *control)
{
	static const char *const names[][5] = {
		[MLX5_OPCODE_ATOMIC_CS] = {"swap", "compare"},
		[MLX5_OPCODE_ATOMIC_FA] = {"add"},
		[MLX5_OPCODE_ATOMIC_MASKED_CS] = {"swap", "compare", "swap mask", "compare mask"},
		[MLX5_OPCODE_ATOMIC_MASKED_FA] = {"add", "field boundaries"},
	};
	const char *const *name = names[control->opcode];
	bool narrow = control->opcode >= MLX5_OPCODE_ATOMIC_MASKED_CS &&
		      control->opmod != AV_OPMOD_8_BYTES;
	const uint8_t *segment = take(walk, "atomic", av_wqe_operand_bytes(control));

	for (size_t i = 0; segment && name[i]; i++)
		fprintf(walk->out, "%s 0x%" PRIx64 "%s", name[i],
			narrow ? av_be32_at(segment + 4 * i) : av_be64_at(segment + 8 * i),
			name[i + 1] ? ", " : "\n");
	return segment;
}

static void describe_data(struct walk *walk)
{
	const uint8_t *segment = walk->wqe + walk->at;
	uint32_t count = av_be32_at(segment), length = count & ~MLX5_INLINE_SEG;

	if (count & MLX5_INLINE_SEG) {
		take(walk, "inline", AV_MIN(av_wqe_inline_bytes(length), walk->end - walk->at));
		fprintf(walk->out, "%u bytes\n", length);
	} else {
		take(walk, "data", AV_WQE_UNIT);
		fprintf(walk->out, "%u bytes, lkey 0x%x, address 0x%" PRIx64 "\n", length,
			av_be32_at(segment + 4), av_be64_at(segment + 8));
	}
}

void av_describe_wqe(FILE *out, const uint8_t *wqe, size_t length, enum ibv_qp_type type)
{
	if (length < AV_WQE_UNIT)
		return;
	struct av_wqe_control control = av_wqe_control(wqe);
	const struct av_wqe_shape *shape = av_wqe_shape(control.opcode);
	size_t units = AV_MIN(length / AV_WQE_UNIT, AV_MAX(control.ds, 1U));
	struct walk walk = {out, wqe, 0, units * AV_WQE_UNIT};

	describe_control(&walk, &control);
	if (!shape->data ||
	    (av_wqe_has_address(type) && !describe_address(&walk, type == AV_QPT_DCI)) ||
	    (type == IBV_QPT_XRC_SEND && !describe_xrc(&walk)) ||
	    (shape->remote && !describe_remote(&walk)) ||
	    (shape->atomic && !describe_operands(&walk, &control)))
		return;
	while (walk.at < walk.end)
		describe_data(&walk);
}

static enum ibv_wc_status status_of(uint8_t syndrome)
{
	for (enum ibv_wc_status status = IBV_WC_LOC_LEN_ERR; status < IBV_WC_GENERAL_ERR; status++)
		if (syndrome != 0xff && av_cqe_syndrome(status) == syndrome)
			return status;
	return IBV_WC_GENERAL_ERR;
}

enum ibv_wc_status av_describe_cqe(FILE *out, const uint8_t cqe[64])
{
	static const char *const kinds[16] = {
		[MLX5_CQE_REQ] = "a request completed",
		[MLX5_CQE_RESP_WR_IMM] = "a WRITE with immediate arrived",
		[MLX5_CQE_RESP_SEND] = "a SEND arrived",
		[MLX5_CQE_RESP_SEND_IMM] = "a SEND with immediate arrived",
		[MLX5_CQE_RESP_SEND_INV] = "a SEND with invalidate arrived",
		[MLX5_CQE_RESIZE_CQ] = "the CQ was resized",
		[MLX5_CQE_SIG_ERR] = "a signature check failed",
		[MLX5_CQE_REQ_ERR] = "a request failed",
		[MLX5_CQE_RESP_ERR] = "a receive failed",
		[MLX5_CQE_INVALID] = "never written by the adapter",
	};
	struct mlx5_cqe64 entry;

	memcpy(&entry, cqe, sizeof(entry));
	uint8_t kind = mlx5dv_get_cqe_opcode(&entry),
		opcode = (uint8_t)(be32toh(entry.sop_drop_qpn) >> 24);

	fprintf(out, "opcode    %u (%s), owner bit %u\n", kind,
		kinds[kind] ? kinds[kind] : "unknown", mlx5dv_get_cqe_owner(&entry));
	fprintf(out, "QP        0x%06x, wqe_counter %u\n", be32toh(entry.sop_drop_qpn) & 0xffffff,
		be16toh(entry.wqe_counter));
	if (kind == MLX5_CQE_REQ || kind == MLX5_CQE_REQ_ERR)
		fprintf(out, "request   opcode 0x%02x (%s)\n", opcode, opcode_name(opcode));
	if (kind != MLX5_CQE_REQ_ERR && kind != MLX5_CQE_RESP_ERR) {
		fprintf(out, "length    %u bytes, immediate 0x%08x, source QP 0x%06x\n",
			be32toh(entry.byte_cnt), be32toh(entry.imm_inval_pkey),
			be32toh(entry.flags_rqpn) & 0xffffff);
		return IBV_WC_SUCCESS;
	}
	const uint8_t *vendor = cqe + offsetof(struct mlx5_err_cqe, vendor_err_synd);

	fprintf(out,
		"syndrome  0x%02x, vendor syndrome 0x%02x, hardware syndrome 0x%02x of type 0x%02x\n",
		vendor[1], vendor[0], vendor[-2], vendor[-1]);
	return status_of(vendor[1]);
}
