/* Names for messages, so that a real command is told from a mistyped opcode. */
#include "api/mlx5/devx/opcodes.h"

#include <stdio.h>
#include <string.h>

#include "os/util.h"

/* Each row is a run of opcodes: its verbs, in order, and their object. "-" is a gap. */
static const struct {
	uint16_t first;
	const char *verbs, *object;
} runs[] = {
	{0x101, "QUERY", "ADAPTER"},
	{0x102, "INIT TEARDOWN ENABLE DISABLE", "HCA"},
	{0x107, "QUERY MANAGE", "PAGES"},
	{0x109, "SET", "HCA_CAP"},
	{0x10a, "QUERY SET", "ISSI"},
	{0x10d, "SET", "DRIVER_VERSION"},
	{0x111, "QUERY", "SF_PARTITION"},
	{0x113, "ALLOC DEALLOC", "SF"},
	{0x202, "DESTROY", "MKEY"},
	{0x203, "QUERY", "SPECIAL_CONTEXTS"},
	{0x204, "PAGE_FAULT", "RESUME"},
	{0x205, "ALLOC DEALLOC", "MEMIC"},
	{0x301, "CREATE DESTROY QUERY", "EQ"},
	{0x304, "GEN", "EQE"},
	{0x401, "DESTROY - MODIFY", "CQ"},
	{0x501, "DESTROY", "QP"},
	{0x50c, "SQD_RTS", "QP"},
	{0x50d, "MAD", "IFC"},
	{0x600, "CREATE DESTROY", "PSV"},
	{0x700, "CREATE DESTROY QUERY", "SRQ"},
	{0x703, "ARM", "RQ"},
	{0x705, "CREATE DESTROY QUERY ARM", "XRC_SRQ"},
	{0x710, "CREATE DESTROY DRAIN QUERY", "DCT"},
	{0x714, "ARM", "DCT_FOR_KEY_VIOLATION"},
	{0x717, "CREATE DESTROY QUERY ARM", "XRQ"},
	{0x725, "QUERY SET", "XRQ_DC_PARAMS_ENTRY"},
	{0x727, "QUERY", "XRQ_ERROR_PARAMS"},
	{0x729, "RELEASE", "XRQ_ERROR"},
	{0x72a, "MODIFY", "XRQ"},
	{0x740, "QUERY", "ESW_FUNCTIONS"},
	{0x750, "QUERY MODIFY", "VPORT_STATE"},
	{0x752, "QUERY MODIFY", "ESW_VPORT_CONTEXT"},
	{0x755, "MODIFY", "NIC_VPORT_CONTEXT"},
	{0x761, "SET", "ROCE_ADDRESS"},
	{0x763, "MODIFY", "HCA_VPORT_CONTEXT"},
	{0x764, "QUERY", "HCA_VPORT_GID"},
	{0x765, "QUERY", "HCA_VPORT_PKEY"},
	{0x76f, "QUERY", "VNIC_ENV"},
	{0x770, "QUERY", "VPORT_COUNTER"},
	{0x771, "ALLOC DEALLOC QUERY", "Q_COUNTER"},
	{0x774, "SET ARM", "MONITOR_COUNTER"},
	{0x780, "SET_PP QUERY", "RATE_LIMIT"},
	{0x782, "CREATE DESTROY QUERY MODIFY", "SCHEDULING_ELEMENT"},
	{0x786, "CREATE DESTROY", "QOS_PARA_VPORT"},
	{0x801, "DEALLOC", "PD"},
	{0x802, "ALLOC DEALLOC", "UAR"},
	{0x804, "CONFIG", "INT_MODERATION"},
	{0x805, "ACCESS", "REG"},
	{0x806, "ATTACH_TO DETACH_FROM", "MCG"},
	{0x80a, "GET", "DROPPED_PACKET_LOG"},
	{0x80b, "QUERY SET", "MAD_DEMUX"},
	{0x80e, "ALLOC DEALLOC", "XRCD"},
	{0x816, "ALLOC DEALLOC", "TRANSPORT_DOMAIN"},
	{0x822, "QUERY MODIFY", "CONG_STATUS"},
	{0x824, "QUERY MODIFY", "CONG_PARAMS"},
	{0x826, "QUERY", "CONG_STATISTICS"},
	{0x827, "ADD DELETE", "VXLAN_UDP_DPORT"},
	{0x829, "SET QUERY DELETE", "L2_TABLE_ENTRY"},
	{0x830, "SET QUERY", "WOL_ROL"},
	{0x840, "CREATE MODIFY - DESTROY", "LAG"},
	{0x844, "CREATE DESTROY", "VPORT_LAG"},
	{0x900, "CREATE MODIFY DESTROY QUERY", "TIR"},
	{0x904, "CREATE MODIFY DESTROY QUERY", "SQ"},
	{0x908, "CREATE MODIFY DESTROY QUERY", "RQ"},
	{0x90e, "DESTROY", "RMP"},
	{0x910, "SET", "DELAY_DROP_PARAMS"},
	{0x912, "CREATE MODIFY DESTROY QUERY", "TIS"},
	{0x916, "CREATE MODIFY DESTROY QUERY", "RQT"},
	{0x92f, "SET", "FLOW_TABLE_ROOT"},
	{0x930, "CREATE DESTROY QUERY", "FLOW_TABLE"},
	{0x933, "CREATE DESTROY QUERY", "FLOW_GROUP"},
	{0x936, "SET QUERY DELETE", "FLOW_TABLE_ENTRY"},
	{0x939, "ALLOC DEALLOC QUERY", "FLOW_COUNTER"},
	{0x93c, "MODIFY", "FLOW_TABLE"},
	{0x93d, "ALLOC DEALLOC QUERY", "PACKET_REFORMAT_CONTEXT"},
	{0x940, "ALLOC DEALLOC QUERY", "MODIFY_HEADER_CONTEXT"},
	{0x960, "FPGA_CREATE FPGA_MODIFY FPGA_QUERY FPGA_DESTROY", "QP"},
	{0x964, "FPGA_QUERY", "QP_COUNTERS"},
	{0xa00, "CREATE MODIFY QUERY DESTROY", "GENERAL_OBJECT"},
	{0xa04, "CREATE - DESTROY", "UCTX"},
	{0xa08, "CREATE - DESTROY", "UMEM"},
};

bool av_devx_name_unemulated(uint32_t opcode, char *name, size_t size)
{
	for (size_t i = 0; i < AV_COUNT(runs); i++) {
		const char *verb = runs[i].verbs;

		for (uint32_t at = runs[i].first; *verb; at++) {
			int length = (int)strcspn(verb, " ");

			if (at == opcode && *verb != '-') {
				snprintf(name, size, "%.*s_%s", length, verb, runs[i].object);
				return true;
			}
			verb += length + !!verb[length];
		}
	}
	return false;
}
