/*
 * The mailboxes of the DEVX commands that anyverbs runs, for DEVX_SET, DEVX_GET and their kin from
 * <infiniband/mlx5dv.h>. In these structures one byte stands for one bit of a big-endian mailbox.
 */
#ifndef ANYVERBS_DEVX_PRM_H
#define ANYVERBS_DEVX_PRM_H

#include <infiniband/mlx5dv.h>
#include <stddef.h>
#include <stdint.h>

typedef uint8_t u8;

#ifndef DEVX_SET_TO_ONES
#define DEVX_SET_TO_ONES(type, mailbox, field) DEVX_SET(type, mailbox, field, UINT32_MAX)
#endif

enum {
	MLX5_CMD_OP_QUERY_HCA_CAP = 0x100,
	MLX5_CMD_OP_CREATE_MKEY = 0x200,
	MLX5_CMD_OP_QUERY_MKEY = 0x201,
	MLX5_CMD_OP_CREATE_CQ = 0x400,
	MLX5_CMD_OP_QUERY_CQ = 0x402,
	MLX5_CMD_OP_CREATE_QP = 0x500,
	MLX5_CMD_OP_RST2INIT_QP = 0x502,
	MLX5_CMD_OP_INIT2RTR_QP = 0x503,
	MLX5_CMD_OP_RTR2RTS_QP = 0x504,
	MLX5_CMD_OP_RTS2RTS_QP = 0x505,
	MLX5_CMD_OP_SQERR2RTS_QP = 0x506,
	MLX5_CMD_OP_2ERR_QP = 0x507,
	MLX5_CMD_OP_2RST_QP = 0x50a,
	MLX5_CMD_OP_QUERY_QP = 0x50b,
	MLX5_CMD_OP_INIT2INIT_QP = 0x50e,
	MLX5_CMD_OP_CREATE_DCT = 0x710,
	MLX5_CMD_OP_DRAIN_DCT = 0x712,
	MLX5_CMD_OP_QUERY_DCT = 0x713,
	MLX5_CMD_OP_QUERY_NIC_VPORT_CONTEXT = 0x754,
	MLX5_CMD_OP_QUERY_ROCE_ADDRESS = 0x760,
	MLX5_CMD_OP_QUERY_HCA_VPORT_CONTEXT = 0x762,
	MLX5_CMD_OP_ALLOC_PD = 0x800,
	MLX5_CMD_OP_NOP = 0x80d,
	MLX5_CMD_OP_QUERY_LAG = 0x842,
	MLX5_CMD_OP_CREATE_RMP = 0x90c,
	MLX5_CMD_OP_MODIFY_RMP = 0x90d,
	MLX5_CMD_OP_QUERY_RMP = 0x90f,
};

enum {
	MLX5_CMD_STAT_OK = 0x00,
	MLX5_CMD_STAT_INT_ERR = 0x01,
	MLX5_CMD_STAT_BAD_OP_ERR = 0x02,
	MLX5_CMD_STAT_BAD_PARAM_ERR = 0x03,
	MLX5_CMD_STAT_BAD_RES_ERR = 0x05,
	MLX5_CMD_STAT_NO_RES_ERR = 0x0f,
	MLX5_CMD_STAT_BAD_QP_STATE_ERR = 0x10,
	MLX5_CMD_STAT_BAD_INP_LEN_ERR = 0x50,
	MLX5_CMD_STAT_BAD_OUTP_LEN_ERR = 0x51,
};

enum {
	MLX5_CAP_PORT_TYPE_IB = 0,
	MLX5_CAP_PORT_TYPE_ETH = 1,

	MLX5_MKC_ACCESS_MODE_MTT = 1,
	MLX5_MKC_ACCESS_MODE_KLMS = 2,
	MLX5_MKC_ACCESS_MODE_KSM = 3,

	MLX5_QPC_ST_RC = 0,
	MLX5_QPC_ST_UC = 1,
	MLX5_QPC_ST_UD = 2,
	MLX5_QPC_ST_XRC = 3,
	MLX5_QPC_ST_DCI = 5,
	MLX5_QPC_PM_STATE_MIGRATED = 3,

	MLX5_QPC_STATE_RST = 0,
	MLX5_QPC_STATE_INIT = 1,
	MLX5_QPC_STATE_RTR = 2,
	MLX5_QPC_STATE_RTS = 3,
	MLX5_QPC_STATE_SQER = 4,
	MLX5_QPC_STATE_SQD = 5,
	MLX5_QPC_STATE_ERR = 6,

	MLX5_QPC_RQ_TYPE_REGULAR = 0,
	MLX5_QPC_RQ_TYPE_SHARED = 1,
	MLX5_QPC_RQ_TYPE_NONE = 3,

	MLX5_QPC_OPT_MASK_RRE = 0x2,
	MLX5_QPC_OPT_MASK_RAE = 0x4,
	MLX5_QPC_OPT_MASK_RWE = 0x8,
	MLX5_QPC_OPT_MASK_PKEY_INDEX = 0x10,
	MLX5_QPC_OPT_MASK_Q_KEY = 0x20,
	MLX5_QPC_OPT_MASK_RNR_TIMEOUT = 0x40,
	MLX5_QPC_OPT_MASK_PRI_PORT = 0x10000,

	MLX5_DCTC_STATE_ACTIVE = 0,
	MLX5_DCTC_STATE_DRAINED = 2,

	MLX5_RMPC_STATE_RDY = 1,
	MLX5_WQ_WQ_TYPE_WQ_LINKED_LIST = 0,
	MLX5_WQ_WQ_TYPE_WQ_CYCLIC = 1,
};

/* Each field is placed by its own offset, so a layout lists only the fields that have a meaning. */
/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define DEVX_FIELD(name, offset, width) struct { u8 before_##name[offset]; u8 name[width]; };
#define DEVX_PART(name, offset, type) struct { u8 before_##name[offset]; type name; };
#define DEVX_LAYOUT(name, bits, fields) \
	__extension__ struct mlx5_ifc_##name##_bits { union { u8 all_bits[bits]; fields }; }
/* NOLINTEND(bugprone-macro-parentheses) */

#define DEVX_INPUT_HEADER \
	DEVX_FIELD(opcode, 0x0, 16) DEVX_FIELD(uid, 0x10, 16) DEVX_FIELD(op_mod, 0x30, 16)
#define DEVX_OUTPUT_HEADER DEVX_FIELD(status, 0x0, 8) DEVX_FIELD(syndrome, 0x20, 32)

/* A path. */
DEVX_LAYOUT(ads, 0x160,
	DEVX_FIELD(fl, 0x0, 1)
	DEVX_FIELD(pkey_index, 0x10, 16)
	DEVX_FIELD(grh, 0x28, 1)
	DEVX_FIELD(mlid, 0x29, 7)
	DEVX_FIELD(rlid, 0x30, 16)
	DEVX_FIELD(ack_timeout, 0x40, 5)
	DEVX_FIELD(src_addr_index, 0x48, 8)
	DEVX_FIELD(stat_rate, 0x54, 4)
	DEVX_FIELD(hop_limit, 0x58, 8)
	DEVX_FIELD(tclass, 0x64, 8)
	DEVX_FIELD(flow_label, 0x6c, 20)
	DEVX_FIELD(rgid_rip, 0x80, 128)
	DEVX_FIELD(dscp, 0x10a, 6)
	DEVX_FIELD(udp_sport, 0x110, 16)
	DEVX_FIELD(eth_prio, 0x121, 3)
	DEVX_FIELD(sl, 0x124, 4)
	DEVX_FIELD(vhca_port_num, 0x128, 8)
	DEVX_FIELD(rmac_47_32, 0x130, 16)
	DEVX_FIELD(rmac_31_0, 0x140, 32)
);

DEVX_LAYOUT(qpc, 0x740,
	DEVX_FIELD(state, 0x0, 4)
	DEVX_FIELD(st, 0x8, 8)
	DEVX_FIELD(pm_state, 0x13, 2)
	DEVX_FIELD(pd, 0x28, 24)
	DEVX_FIELD(mtu, 0x40, 3)
	DEVX_FIELD(log_msg_max, 0x43, 5)
	DEVX_FIELD(log_rq_size, 0x49, 4)
	DEVX_FIELD(log_rq_stride, 0x4d, 3)
	DEVX_FIELD(no_sq, 0x50, 1)
	DEVX_FIELD(log_sq_size, 0x51, 4)
	DEVX_FIELD(uar_page, 0x68, 24)
	DEVX_FIELD(user_index, 0x88, 24)
	DEVX_FIELD(log_page_size, 0xa3, 5)
	DEVX_FIELD(remote_qpn, 0xa8, 24)
	DEVX_PART(primary_address_path, 0xc0, struct mlx5_ifc_ads_bits)
	DEVX_PART(secondary_address_path, 0x220, struct mlx5_ifc_ads_bits)
	DEVX_FIELD(log_ack_req_freq, 0x380, 4)
	DEVX_FIELD(log_sra_max, 0x388, 3)
	DEVX_FIELD(retry_count, 0x38d, 3)
	DEVX_FIELD(rnr_retry, 0x390, 3)
	DEVX_FIELD(next_send_psn, 0x3c8, 24)
	DEVX_FIELD(cqn_snd, 0x3e8, 24)
	DEVX_FIELD(last_acked_psn, 0x448, 24)
	DEVX_FIELD(log_rra_max, 0x488, 3)
	DEVX_FIELD(atomic_mode, 0x48c, 4)
	DEVX_FIELD(rre, 0x490, 1)
	DEVX_FIELD(rwe, 0x491, 1)
	DEVX_FIELD(rae, 0x492, 1)
	DEVX_FIELD(min_rnr_nak, 0x4a3, 5)
	DEVX_FIELD(next_rcv_psn, 0x4a8, 24)
	DEVX_FIELD(cqn_rcv, 0x4e8, 24)
	DEVX_FIELD(dbr_addr, 0x500, 64)
	DEVX_FIELD(q_key, 0x540, 32)
	DEVX_FIELD(rq_type, 0x565, 3)
	DEVX_FIELD(srqn_rmpn_xrqn, 0x568, 24)
	DEVX_FIELD(hw_sq_wqebb_counter, 0x5a0, 16)
	DEVX_FIELD(sw_sq_wqebb_counter, 0x5b0, 16)
	DEVX_FIELD(hw_rq_counter, 0x5c0, 32)
	DEVX_FIELD(sw_rq_counter, 0x5e0, 32)
	DEVX_FIELD(cs_req, 0x630, 8)
	DEVX_FIELD(cs_res, 0x638, 8)
	DEVX_FIELD(dbr_umem_valid, 0x683, 1)
	DEVX_FIELD(dbr_umem_id, 0x720, 32)
);

DEVX_LAYOUT(dctc, 0x380,
	DEVX_FIELD(state, 0x4, 4)
	DEVX_FIELD(user_index, 0x28, 24)
	DEVX_FIELD(cqn, 0x48, 24)
	DEVX_FIELD(counter_set_id, 0x60, 8)
	DEVX_FIELD(atomic_mode, 0x68, 4)
	DEVX_FIELD(rre, 0x6c, 1)
	DEVX_FIELD(rwe, 0x6d, 1)
	DEVX_FIELD(rae, 0x6e, 1)
	DEVX_FIELD(cs_res, 0x88, 8)
	DEVX_FIELD(min_rnr_nak, 0x93, 5)
	DEVX_FIELD(srqn_xrqn, 0xa8, 24)
	DEVX_FIELD(pd, 0xc8, 24)
	DEVX_FIELD(tclass, 0xe0, 8)
	DEVX_FIELD(flow_label, 0xec, 20)
	DEVX_FIELD(dc_access_key, 0x100, 64)
	DEVX_FIELD(mtu, 0x145, 3)
	DEVX_FIELD(port, 0x148, 8)
	DEVX_FIELD(pkey_index, 0x150, 16)
	DEVX_FIELD(my_addr_index, 0x168, 8)
	DEVX_FIELD(hop_limit, 0x178, 8)
	DEVX_FIELD(dscp, 0x1ba, 6)
);

DEVX_LAYOUT(mkc, 0x200,
	DEVX_FIELD(free, 0x1, 1)
	DEVX_FIELD(access_mode_4_2, 0x3, 3)
	DEVX_FIELD(umr_en, 0x10, 1)
	DEVX_FIELD(a, 0x11, 1)
	DEVX_FIELD(rw, 0x12, 1)
	DEVX_FIELD(rr, 0x13, 1)
	DEVX_FIELD(lw, 0x14, 1)
	DEVX_FIELD(lr, 0x15, 1)
	DEVX_FIELD(access_mode_1_0, 0x16, 2)
	DEVX_FIELD(qpn, 0x20, 24)
	DEVX_FIELD(mkey_7_0, 0x38, 8)
	DEVX_FIELD(length64, 0x60, 1)
	DEVX_FIELD(pd, 0x68, 24)
	DEVX_FIELD(start_addr, 0x80, 64)
	DEVX_FIELD(len, 0xc0, 64)
	DEVX_FIELD(translations_octword_size, 0x1a0, 32)
	DEVX_FIELD(log_page_size, 0x1db, 5)
	DEVX_FIELD(log_entity_size, 0x1db, 5)
);

/* An entry in the list of an indirect key, which follows create_mkey_in. */
DEVX_LAYOUT(klm, 0x80,
	DEVX_FIELD(byte_count, 0x0, 32)
	DEVX_FIELD(mkey, 0x20, 32)
	DEVX_FIELD(address, 0x40, 64)
);

DEVX_LAYOUT(cqc, 0x200,
	DEVX_FIELD(status, 0x0, 4)
	DEVX_FIELD(dbr_umem_valid, 0x6, 1)
	DEVX_FIELD(cqe_sz, 0x8, 3)
	DEVX_FIELD(cc, 0xb, 1)
	DEVX_FIELD(oi, 0xe, 1)
	DEVX_FIELD(dbr_umem_id, 0x20, 32)
	DEVX_FIELD(log_cq_size, 0x63, 5)
	DEVX_FIELD(uar_page, 0x68, 24)
	DEVX_FIELD(c_eqn, 0xb8, 8)
	DEVX_FIELD(log_page_size, 0xc3, 5)
	DEVX_FIELD(consumer_counter, 0x148, 24)
	DEVX_FIELD(producer_counter, 0x168, 24)
	DEVX_FIELD(dbr_addr, 0x1c0, 64)
);

DEVX_LAYOUT(wq, 0x600,
	DEVX_FIELD(wq_type, 0x0, 4)
	DEVX_FIELD(lwm, 0x30, 16)
	DEVX_FIELD(pd, 0x48, 24)
	DEVX_FIELD(dbr_addr, 0x80, 64)
	DEVX_FIELD(hw_counter, 0xc0, 32)
	DEVX_FIELD(sw_counter, 0xe0, 32)
	DEVX_FIELD(log_wq_stride, 0x10c, 4)
	DEVX_FIELD(log_wq_sz, 0x11b, 5)
	DEVX_FIELD(dbr_umem_valid, 0x120, 1)
	DEVX_FIELD(wq_umem_valid, 0x121, 1)
	DEVX_FIELD(dbr_umem_id, 0x140, 32)
	DEVX_FIELD(wq_umem_id, 0x160, 32)
	DEVX_FIELD(wq_umem_offset, 0x180, 64)
);

DEVX_LAYOUT(rmpc, 0x780,
	DEVX_FIELD(state, 0x8, 4)
	DEVX_FIELD(basic_cyclic_rcv_wqe, 0x20, 1)
	DEVX_PART(wq, 0x180, struct mlx5_ifc_wq_bits)
);

DEVX_LAYOUT(cmd_hca_cap, 0x800,
	DEVX_FIELD(log_max_srq_sz, 0x80, 8)
	DEVX_FIELD(log_max_qp_sz, 0x88, 8)
	DEVX_FIELD(log_max_qp, 0x9b, 5)
	DEVX_FIELD(log_max_cq_sz, 0xc8, 8)
	DEVX_FIELD(log_max_cq, 0xdb, 5)
	DEVX_FIELD(log_max_mkey, 0xea, 6)
	DEVX_FIELD(fixed_buffer_size, 0x108, 1)
	DEVX_FIELD(log_max_ra_req_dc, 0x12a, 6)
	DEVX_FIELD(log_max_ra_res_dc, 0x13a, 6)
	DEVX_FIELD(log_max_ra_req_qp, 0x14a, 6)
	DEVX_FIELD(log_max_ra_res_qp, 0x15a, 6)
	DEVX_FIELD(port_type, 0x1b6, 2)
	DEVX_FIELD(num_ports, 0x1b8, 8)
	DEVX_FIELD(log_max_msg, 0x1c3, 5)
	DEVX_FIELD(cqe_version, 0x1fc, 4)
	DEVX_FIELD(compact_address_vector, 0x200, 1)
	DEVX_FIELD(dct, 0x21a, 1)
	DEVX_FIELD(roce, 0x21d, 1)
	DEVX_FIELD(atomic, 0x21e, 1)
	DEVX_FIELD(cq_oi, 0x220, 1)
	DEVX_FIELD(pg, 0x227, 1)
	DEVX_FIELD(xrc, 0x23c, 1)
	DEVX_FIELD(ud, 0x23d, 1)
	DEVX_FIELD(uc, 0x23e, 1)
	DEVX_FIELD(rc, 0x23f, 1)
	DEVX_FIELD(bf, 0x260, 1)
	DEVX_FIELD(log_bf_reg_size, 0x26b, 5)
	DEVX_FIELD(max_wqe_sz_sq, 0x290, 16)
	DEVX_FIELD(max_wqe_sz_rq, 0x2b0, 16)
	DEVX_FIELD(log_max_pd, 0x32b, 5)
	DEVX_FIELD(log_max_rmp, 0x383, 5)
	DEVX_FIELD(device_frequency_khz, 0x4e0, 32)
);

DEVX_LAYOUT(atomic_caps, 0x800,
	DEVX_FIELD(atomic_req_8B_endianness_mode, 0x40, 2)
	DEVX_FIELD(atomic_operations, 0x90, 16)
	DEVX_FIELD(atomic_size_qp, 0xb0, 16)
	DEVX_FIELD(atomic_size_dc, 0xd0, 16)
);

DEVX_LAYOUT(roce_cap, 0x800,
	DEVX_FIELD(l3_type, 0x8c, 4)
	DEVX_FIELD(roce_version, 0x98, 8)
	DEVX_FIELD(r_roce_dest_udp_port, 0xb0, 16)
	DEVX_FIELD(r_roce_max_src_udp_port, 0xc0, 16)
	DEVX_FIELD(r_roce_min_src_udp_port, 0xd0, 16)
	DEVX_FIELD(roce_address_table_size, 0xf0, 16)
);

union mlx5_ifc_hca_cap_union_bits {
	struct mlx5_ifc_cmd_hca_cap_bits cmd_hca_cap;
	struct mlx5_ifc_atomic_caps_bits atomic_caps;
	struct mlx5_ifc_roce_cap_bits roce_cap;
	u8 all_bits[0x8000];
};

DEVX_LAYOUT(roce_addr_layout, 0x100,
	DEVX_FIELD(source_l3_address, 0x0, 128)
	DEVX_FIELD(source_mac_47_32, 0x90, 16)
	DEVX_FIELD(source_mac_31_0, 0xa0, 32)
	DEVX_FIELD(roce_l3_type, 0xd4, 4)
	DEVX_FIELD(roce_version, 0xd8, 8)
);

DEVX_LAYOUT(hca_vport_context, 0x1000,
	DEVX_FIELD(grh_required, 0x103, 1)
	DEVX_FIELD(port_physical_state, 0x110, 4)
	DEVX_FIELD(port_state, 0x118, 4)
	DEVX_FIELD(system_image_guid, 0x140, 64)
	DEVX_FIELD(port_guid, 0x180, 64)
	DEVX_FIELD(node_guid, 0x1c0, 64)
	DEVX_FIELD(lid, 0x300, 16)
	DEVX_FIELD(lmc, 0x318, 3)
	DEVX_FIELD(sm_lid, 0x320, 16)
);

DEVX_LAYOUT(mac_address_layout, 0x40,
	DEVX_FIELD(mac_addr_47_32, 0x10, 16)
	DEVX_FIELD(mac_addr_31_0, 0x20, 32)
);

DEVX_LAYOUT(nic_vport_context, 0x800,
	DEVX_FIELD(roce_en, 0x1f, 1)
	DEVX_FIELD(mtu, 0x130, 16)
	DEVX_FIELD(system_image_guid, 0x140, 64)
	DEVX_FIELD(port_guid, 0x180, 64)
	DEVX_FIELD(node_guid, 0x1c0, 64)
	DEVX_PART(permanent_address, 0x7a0, struct mlx5_ifc_mac_address_layout_bits)
);

/* Commands that have only a header, or a header and the number of one object. */
#define DEVX_PLAIN_IN(name) DEVX_LAYOUT(name, 0x80, DEVX_INPUT_HEADER)
#define DEVX_PLAIN_OUT(name) DEVX_LAYOUT(name, 0x80, DEVX_OUTPUT_HEADER)
#define DEVX_NUMBER_IN(name, number) \
	DEVX_LAYOUT(name, 0x80, DEVX_INPUT_HEADER DEVX_FIELD(number, 0x48, 24))
#define DEVX_NUMBER_OUT(name, number) \
	DEVX_LAYOUT(name, 0x80, DEVX_OUTPUT_HEADER DEVX_FIELD(number, 0x48, 24))
#define DEVX_TRANSITION(name) \
	DEVX_LAYOUT(name##_in, 0x880, \
		DEVX_INPUT_HEADER \
		DEVX_FIELD(qpn, 0x48, 24) \
		DEVX_FIELD(opt_param_mask, 0x80, 32) \
		DEVX_FIELD(ece, 0xa0, 32) \
		DEVX_PART(qpc, 0xc0, struct mlx5_ifc_qpc_bits) \
	); \
	DEVX_PLAIN_OUT(name##_out)

DEVX_PLAIN_IN(mbox_in);
DEVX_PLAIN_IN(nop_in);
DEVX_PLAIN_IN(query_hca_cap_in);
DEVX_PLAIN_IN(query_nic_vport_context_in);
DEVX_PLAIN_IN(alloc_pd_in);

DEVX_PLAIN_OUT(mbox_out);
DEVX_PLAIN_OUT(nop_out);
DEVX_PLAIN_OUT(qp_2err_out);
DEVX_PLAIN_OUT(qp_2rst_out);
DEVX_PLAIN_OUT(modify_rmp_out);
DEVX_PLAIN_OUT(drain_dct_out);

DEVX_NUMBER_IN(query_mkey_in, mkey_index);
DEVX_NUMBER_IN(query_cq_in, cqn);
DEVX_NUMBER_IN(query_qp_in, qpn);
DEVX_NUMBER_IN(qp_2err_in, qpn);
DEVX_NUMBER_IN(qp_2rst_in, qpn);
DEVX_NUMBER_IN(query_rmp_in, rmpn);
DEVX_NUMBER_IN(query_dct_in, dctn);
DEVX_NUMBER_IN(drain_dct_in, dctn);

DEVX_NUMBER_OUT(alloc_pd_out, pd);
DEVX_NUMBER_OUT(create_mkey_out, mkey_index);
DEVX_NUMBER_OUT(create_cq_out, cqn);
DEVX_NUMBER_OUT(create_qp_out, qpn);
DEVX_NUMBER_OUT(create_rmp_out, rmpn);
DEVX_NUMBER_OUT(create_dct_out, dctn);

DEVX_TRANSITION(rst2init_qp);
DEVX_TRANSITION(init2init_qp);
DEVX_TRANSITION(init2rtr_qp);
DEVX_TRANSITION(rtr2rts_qp);
DEVX_TRANSITION(rts2rts_qp);
DEVX_TRANSITION(sqerr2rts_qp);

DEVX_LAYOUT(query_hca_cap_out, 0x8080,
	DEVX_OUTPUT_HEADER
	DEVX_PART(capability, 0x80, union mlx5_ifc_hca_cap_union_bits)
);

DEVX_LAYOUT(query_roce_address_in, 0x80,
	DEVX_INPUT_HEADER
	DEVX_FIELD(roce_address_index, 0x40, 16)
	DEVX_FIELD(vhca_port_num, 0x5c, 4)
);

DEVX_LAYOUT(query_roce_address_out, 0x180,
	DEVX_OUTPUT_HEADER
	DEVX_PART(roce_address, 0x80, struct mlx5_ifc_roce_addr_layout_bits)
);

DEVX_LAYOUT(query_hca_vport_context_in, 0x80,
	DEVX_INPUT_HEADER
	DEVX_FIELD(port_num, 0x4c, 4)
);

DEVX_LAYOUT(query_hca_vport_context_out, 0x1080,
	DEVX_OUTPUT_HEADER
	DEVX_PART(hca_vport_context, 0x80, struct mlx5_ifc_hca_vport_context_bits)
);

DEVX_LAYOUT(query_nic_vport_context_out, 0x880,
	DEVX_OUTPUT_HEADER
	DEVX_PART(nic_vport_context, 0x80, struct mlx5_ifc_nic_vport_context_bits)
);

DEVX_LAYOUT(create_mkey_in, 0x880,
	DEVX_INPUT_HEADER
	DEVX_FIELD(pg_access, 0x60, 1)
	DEVX_FIELD(mkey_umem_valid, 0x61, 1)
	DEVX_PART(memory_key_mkey_entry, 0x80, struct mlx5_ifc_mkc_bits)
	DEVX_FIELD(translations_octword_actual_size, 0x300, 32)
	DEVX_FIELD(mkey_umem_id, 0x320, 32)
	DEVX_FIELD(mkey_umem_offset, 0x340, 64)
);

DEVX_LAYOUT(query_mkey_out, 0x980,
	DEVX_OUTPUT_HEADER
	DEVX_PART(memory_key_mkey_entry, 0x80, struct mlx5_ifc_mkc_bits)
);

DEVX_LAYOUT(create_cq_in, 0x880,
	DEVX_INPUT_HEADER
	DEVX_PART(cq_context, 0x80, struct mlx5_ifc_cqc_bits)
	DEVX_FIELD(cq_umem_offset, 0x280, 64)
	DEVX_FIELD(cq_umem_id, 0x2c0, 32)
	DEVX_FIELD(cq_umem_valid, 0x2e0, 1)
);

DEVX_LAYOUT(query_cq_out, 0x880,
	DEVX_OUTPUT_HEADER
	DEVX_PART(cq_context, 0x80, struct mlx5_ifc_cqc_bits)
);

DEVX_LAYOUT(create_qp_in, 0x880,
	DEVX_INPUT_HEADER
	DEVX_FIELD(opt_param_mask, 0x80, 32)
	DEVX_FIELD(ece, 0xa0, 32)
	DEVX_PART(qpc, 0xc0, struct mlx5_ifc_qpc_bits)
	DEVX_FIELD(wq_umem_offset, 0x800, 64)
	DEVX_FIELD(wq_umem_id, 0x840, 32)
	DEVX_FIELD(wq_umem_valid, 0x860, 1)
);

DEVX_LAYOUT(query_qp_out, 0x880,
	DEVX_OUTPUT_HEADER
	DEVX_PART(qpc, 0xc0, struct mlx5_ifc_qpc_bits)
);

DEVX_LAYOUT(create_dct_in, 0x400,
	DEVX_INPUT_HEADER
	DEVX_PART(dct_context_entry, 0x80, struct mlx5_ifc_dctc_bits)
);

DEVX_LAYOUT(query_dct_out, 0x400,
	DEVX_OUTPUT_HEADER
	DEVX_PART(dct_context_entry, 0x80, struct mlx5_ifc_dctc_bits)
);

DEVX_LAYOUT(create_rmp_in, 0x880,
	DEVX_INPUT_HEADER
	DEVX_PART(ctx, 0x100, struct mlx5_ifc_rmpc_bits)
);

DEVX_LAYOUT(modify_rmp_in, 0x880,
	DEVX_INPUT_HEADER
	DEVX_FIELD(rmp_state, 0x40, 4)
	DEVX_FIELD(rmpn, 0x48, 24)
	DEVX_FIELD(modify_lwm, 0xbf, 1)
	DEVX_PART(ctx, 0x100, struct mlx5_ifc_rmpc_bits)
);

DEVX_LAYOUT(query_rmp_out, 0x880,
	DEVX_OUTPUT_HEADER
	DEVX_PART(rmp_context, 0x100, struct mlx5_ifc_rmpc_bits)
);

/* clang-format on */

#include "devx_unemulated.h"

#endif
