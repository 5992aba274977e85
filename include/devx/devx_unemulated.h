/*
 * The mailboxes of commands that anyverbs refuses with MLX5_CMD_STAT_BAD_OP_ERR: a program's own
 * event queues, Ethernet receive queues and flow steering. They are here so that a program which
 * also has such code compiles, and runs its RDMA part. Include devx_prm.h, not this file.
 */
#ifndef ANYVERBS_DEVX_UNEMULATED_H
#define ANYVERBS_DEVX_UNEMULATED_H

enum {
	MLX5_CMD_OP_CREATE_EQ = 0x301,
	MLX5_CMD_OP_ALLOC_TRANSPORT_DOMAIN = 0x816,
	MLX5_CMD_OP_CREATE_TIR = 0x900,
	MLX5_CMD_OP_CREATE_RQ = 0x908,
	MLX5_CMD_OP_CREATE_FLOW_TABLE = 0x930,
	MLX5_CMD_OP_CREATE_FLOW_GROUP = 0x933,
	MLX5_CMD_OP_SET_FLOW_TABLE_ENTRY = 0x936,
};

enum {
	MLX5_RQC_MEM_RQ_TYPE_MEMORY_RQ_INLINE = 0,
	MLX5_RQC_STATE_RST = 0,
	MLX5_TIRC_DISP_TYPE_DIRECT = 0,
	MLX5_CREATE_FLOW_GROUP_IN_MATCH_CRITERIA_ENABLE_OUTER_HEADERS = 0,
	MLX5_CREATE_FLOW_GROUP_IN_MATCH_CRITERIA_ENABLE_MISC_PARAMETERS = 1,
	MLX5_FLOW_CONTEXT_ACTION_FWD_DEST = 4,
	MLX5_FLOW_DESTINATION_TYPE_TIR = 2,
};

/* clang-format off */

/* Event queues. */

DEVX_LAYOUT(eqc, 0x200,
	DEVX_FIELD(status, 0x0, 4)
	DEVX_FIELD(ec, 0xd, 1)
	DEVX_FIELD(oi, 0xe, 1)
	DEVX_FIELD(st, 0x14, 4)
	DEVX_FIELD(page_offset, 0x54, 6)
	DEVX_FIELD(log_eq_size, 0x63, 5)
	DEVX_FIELD(uar_page, 0x68, 24)
	DEVX_FIELD(intr, 0xb8, 8)
	DEVX_FIELD(log_page_size, 0xc3, 5)
	DEVX_FIELD(consumer_counter, 0x148, 24)
	DEVX_FIELD(producer_counter, 0x168, 24)
);

/* It takes the place of the list of pages. */
DEVX_LAYOUT(pas_umem, 0x100,
	DEVX_FIELD(pas_umem_id, 0x20, 32)
	DEVX_FIELD(pas_umem_off, 0x40, 64)
	DEVX_FIELD(dbr_umem_id, 0xa0, 32)
	DEVX_FIELD(dbr_umem_off, 0xc0, 64)
);

__extension__ struct mlx5_ifc_create_eq_in_bits {
	union {
		u8 all_bits[0x880];
		DEVX_INPUT_HEADER
		DEVX_PART(eq_context_entry, 0x80, struct mlx5_ifc_eqc_bits)
		DEVX_FIELD(event_bitmask, 0x2c0, 64)
	};
	u8 pas[0][64];
};

DEVX_LAYOUT(create_eq_out, 0x80,
	DEVX_OUTPUT_HEADER
	DEVX_FIELD(eq_number, 0x58, 8)
);

/* Ethernet receive queues. */

DEVX_LAYOUT(rqc, 0x780,
	DEVX_FIELD(vsd, 0x3, 1)
	DEVX_FIELD(mem_rq_type, 0x4, 4)
	DEVX_FIELD(state, 0x8, 4)
	DEVX_FIELD(flush_in_error_en, 0xd, 1)
	DEVX_FIELD(user_index, 0x28, 24)
	DEVX_FIELD(cqn, 0x48, 24)
	DEVX_FIELD(rmpn, 0x88, 24)
	DEVX_PART(wq, 0x180, struct mlx5_ifc_wq_bits)
);

DEVX_LAYOUT(tirc, 0x780,
	DEVX_FIELD(disp_type, 0x20, 4)
	DEVX_FIELD(inline_rqn, 0xe8, 24)
	DEVX_FIELD(transport_domain, 0x128, 24)
);

DEVX_LAYOUT(create_rq_in, 0x880,
	DEVX_INPUT_HEADER
	DEVX_PART(ctx, 0x100, struct mlx5_ifc_rqc_bits)
);

DEVX_LAYOUT(create_tir_in, 0x880,
	DEVX_INPUT_HEADER
	DEVX_PART(ctx, 0x100, struct mlx5_ifc_tirc_bits)
);

DEVX_PLAIN_IN(alloc_transport_domain_in);
DEVX_NUMBER_OUT(alloc_transport_domain_out, transport_domain);
DEVX_NUMBER_OUT(create_rq_out, rqn);
DEVX_NUMBER_OUT(create_tir_out, tirn);

/* Flow steering. */

DEVX_LAYOUT(ipv4_layout, 0x80,
	DEVX_FIELD(ipv4, 0x60, 32)
);

DEVX_LAYOUT(ipv6_layout, 0x80,
	DEVX_FIELD(ipv6, 0x0, 128)
);

union mlx5_ifc_ip_address_bits {
	struct mlx5_ifc_ipv4_layout_bits ipv4_layout;
	struct mlx5_ifc_ipv6_layout_bits ipv6_layout;
};

DEVX_LAYOUT(fte_match_set_lyr_2_4, 0x200,
	DEVX_FIELD(ethertype, 0x30, 16)
	DEVX_FIELD(ip_protocol, 0x80, 8)
	DEVX_FIELD(ip_version, 0x93, 4)
	DEVX_FIELD(udp_sport, 0xe0, 16)
	DEVX_FIELD(udp_dport, 0xf0, 16)
	DEVX_PART(src_ipv4_src_ipv6, 0x100, union mlx5_ifc_ip_address_bits)
	DEVX_PART(dst_ipv4_dst_ipv6, 0x180, union mlx5_ifc_ip_address_bits)
);

DEVX_LAYOUT(fte_match_set_misc, 0x200,
	DEVX_FIELD(bth_dst_qp, 0x148, 24)
);

DEVX_LAYOUT(fte_match_param, 0x1000,
	DEVX_PART(outer_headers, 0x0, struct mlx5_ifc_fte_match_set_lyr_2_4_bits)
	DEVX_PART(misc_parameters, 0x200, struct mlx5_ifc_fte_match_set_misc_bits)
	DEVX_PART(inner_headers, 0x400, struct mlx5_ifc_fte_match_set_lyr_2_4_bits)
);

DEVX_LAYOUT(flow_spec, 0x2020,
	DEVX_FIELD(match_criteria_enable, 0x0, 8)
	DEVX_PART(match_criteria, 0x20, struct mlx5_ifc_fte_match_param_bits)
	DEVX_PART(match_value, 0x1020, struct mlx5_ifc_fte_match_param_bits)
);

/* The argument of devx_fs_rule_add. */
DEVX_LAYOUT(fs_rule_add_in, 0x2080,
	DEVX_PART(flow_spec, 0x0, struct mlx5_ifc_flow_spec_bits)
	DEVX_FIELD(prio, 0x2060, 8)
);

DEVX_LAYOUT(flow_table_context, 0x140,
	DEVX_FIELD(table_miss_action, 0x4, 4)
	DEVX_FIELD(level, 0x8, 8)
	DEVX_FIELD(log_size, 0x18, 8)
);

DEVX_LAYOUT(create_flow_table_in, 0x200,
	DEVX_INPUT_HEADER
	DEVX_FIELD(table_type, 0x80, 8)
	DEVX_PART(flow_table_context, 0xc0, struct mlx5_ifc_flow_table_context_bits)
);

DEVX_LAYOUT(create_flow_group_in, 0x2000,
	DEVX_INPUT_HEADER
	DEVX_FIELD(table_type, 0x80, 8)
	DEVX_FIELD(table_id, 0xa8, 24)
	DEVX_FIELD(start_flow_index, 0xe0, 32)
	DEVX_FIELD(end_flow_index, 0x120, 32)
	DEVX_FIELD(match_criteria_enable, 0x1f8, 8)
	DEVX_PART(match_criteria, 0x200, struct mlx5_ifc_fte_match_param_bits)
);

DEVX_LAYOUT(dest_format_struct, 0x40,
	DEVX_FIELD(destination_type, 0x0, 8)
	DEVX_FIELD(destination_id, 0x8, 24)
);

union mlx5_ifc_dest_format_struct_flow_counter_list_auto_bits {
	struct mlx5_ifc_dest_format_struct_bits dest_format_struct;
};

__extension__ struct mlx5_ifc_flow_context_bits {
	union {
		u8 all_bits[0x1800];
		DEVX_FIELD(group_id, 0x20, 32)
		DEVX_FIELD(flow_tag, 0x48, 24)
		DEVX_FIELD(action, 0x70, 16)
		DEVX_FIELD(destination_list_size, 0x88, 24)
		DEVX_PART(match_value, 0x200, struct mlx5_ifc_fte_match_param_bits)
	};
	union mlx5_ifc_dest_format_struct_flow_counter_list_auto_bits destination[0];
};

DEVX_LAYOUT(set_fte_in, 0x1a00,
	DEVX_INPUT_HEADER
	DEVX_FIELD(other_vport, 0x40, 1)
	DEVX_FIELD(vport_number, 0x50, 16)
	DEVX_FIELD(table_type, 0x80, 8)
	DEVX_FIELD(table_id, 0xa8, 24)
	DEVX_FIELD(modify_enable_mask, 0xd8, 8)
	DEVX_FIELD(flow_index, 0x100, 32)
	DEVX_PART(flow_context, 0x200, struct mlx5_ifc_flow_context_bits)
);

DEVX_NUMBER_OUT(create_flow_table_out, table_id);
DEVX_NUMBER_OUT(create_flow_group_out, group_id);
DEVX_PLAIN_OUT(set_fte_out);

/* clang-format on */

#endif
