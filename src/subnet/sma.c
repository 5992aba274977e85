/* The attributes of nodes and ports, in the layouts of the InfiniBand specification. */
#include "subnet/sma.h"

#include "os/clock.h"
#include "wire/management.h"

enum attribute {
	NODE_DESCRIPTION = 0x10,
	NODE_INFO = 0x11,
	SWITCH_INFO = 0x12,
	GUID_INFO = 0x14,
	PORT_INFO = 0x15,
	PKEY_TABLE = 0x16,
	SL_TO_VL_TABLE = 0x17,
	FORWARDING_TABLE = 0x19,
	SM_INFO = 0x20,
};

enum {
	DATA_BYTES = 64,
	HOP_COUNT = 7,
	EXITS = 128, /* of a directed route, by hop from 1 */
	ENTRANCES = 192,
	MAX_HOPS = 63,
	RETURNING = 0x8000,
	UNICAST_LIDS = 0xc000,
	SWITCH_VENDOR = 0x02a17e,
	SWITCH_DEVICE = 0xa17f,
	ENHANCED_PORT_0 = 0x08,
	SM_MASTER = 3,
};

/* The values of PortInfo. */
enum {
	WIDTH_4X = 2,
	WIDTHS_UP_TO_4X = 3,
	SPEED_QDR = 4,
	SPEEDS_UP_TO_QDR = 7,
	SPEED_EDR = 2,
	SPEEDS_UP_TO_EDR = 3,
	POLLING = 2,
	DISABLED = 3,
	LINK_UP = 5,
	ONE_LANE = 1,
	ABOUT_A_SECOND = 18,
};

static uint8_t nibbles(unsigned high, unsigned low)
{
	return (uint8_t)(high << 4 | low);
}

void av_put_node_info(uint8_t *data, struct av_node_port arrival)
{
	const struct av_identity *identity = arrival.device ? arrival.device->identity : NULL;

	av_put(&data, 1, 1); /* the two versions */
	av_put(&data, 1, 1);
	av_put(&data, identity ? IBV_NODE_CA : IBV_NODE_SWITCH, 1);
	av_put(&data, av_node_port_count(arrival), 1);
	av_put(&data, av_node_guid(arrival), 8); /* of the system image */
	av_put(&data, av_node_guid(arrival), 8);
	av_put(&data, av_node_port_guid(arrival), 8);
	av_put(&data, 1, 2); /* partitions */
	av_put(&data, identity ? identity->part_id : SWITCH_DEVICE, 2);
	av_put(&data, 0, 4); /* revision */
	av_put(&data, arrival.number, 1);
	av_put(&data, identity ? identity->vendor_id : SWITCH_VENDOR, 3);
}

static uint32_t capabilities_of(struct av_node_port at)
{
	if (at.device)
		return av_port_capabilities(av_node_adapter(at));
	return IBV_PORT_EXTENDED_SPEEDS_SUP | (at.switch_index ? 0 : IBV_PORT_SM);
}

void av_put_port_info(uint8_t *data, struct av_node_port at, unsigned arrival)
{
	bool up = av_node_port_is_up(at);

	/* Of a switch's ports, only port 0 has an address. */
	if (at.device || !at.number) {
		av_set_field(data + 8, 8, AV_LINK_LOCAL_PREFIX);
		av_set_field(data + 16, 2, av_node_lid(at));
		av_set_field(data + 18, 2, AV_SM_LID);
		av_set_field(data + 20, 4, capabilities_of(at));
		data[50] = 1;                         /* GUIDs */
		data[51] = data[52] = ABOUT_A_SECOND; /* the subnet's timeout, and ours */
	}
	data[28] = (uint8_t)arrival;
	data[29] = data[30] = WIDTHS_UP_TO_4X;
	data[31] = WIDTH_4X;
	data[32] = nibbles(SPEEDS_UP_TO_QDR, up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN);
	data[33] = nibbles(up ? LINK_UP : at.device ? DISABLED : POLLING, POLLING);
	data[35] = nibbles(SPEED_QDR, SPEEDS_UP_TO_QDR);
	data[36] = nibbles(IBV_MTU_4096, 0);
	data[37] = data[43] = nibbles(ONE_LANE, 0); /* possible, and in use */
	data[41] = IBV_MTU_4096;
	data[62] = nibbles(up ? SPEED_EDR : 0, SPEEDS_UP_TO_EDR);
	data[63] = SPEEDS_UP_TO_EDR;
}

void av_put_switch_info(uint8_t *data)
{
	av_set_field(data, 2, UNICAST_LIDS);
	av_set_field(data + 6, 2, av_highest_lid());
	data[16] = ENHANCED_PORT_0;
}

/* The count of activity only has to rise. */
void av_put_sm_info(uint8_t *data)
{
	av_set_field(data, 8, av_node_guid((struct av_node_port){0}));
	av_set_field(data + 16, 4, av_now() / AV_SECOND);
	data[20] = SM_MASTER;
}

/* To an adapter, port 0 means the one that was asked. */
static uint16_t get_port_info(uint8_t *data, struct av_node_port arrival, uint32_t modifier)
{
	struct av_node_port at = arrival;

	at.number = (uint8_t)modifier ?: at.device ? arrival.number : 0;
	if (at.number > av_node_port_count(at))
		return AV_MAD_BAD_VALUE;
	av_put_port_info(data, at, arrival.number);
	return 0;
}

static uint16_t get_of_switch(uint8_t *data, unsigned index, uint16_t attribute, uint32_t block)
{
	if (attribute == SWITCH_INFO) {
		av_put_switch_info(data);
	} else if (attribute == SM_INFO && !index) {
		av_put_sm_info(data);
	} else if (attribute != FORWARDING_TABLE) {
		return AV_MAD_UNSUPPORTED;
	} else if (block >= UNICAST_LIDS / DATA_BYTES) {
		return AV_MAD_BAD_VALUE;
	} else {
		for (unsigned i = 0; i < DATA_BYTES; i++)
			data[i] = (uint8_t)av_switch_route(index, block * DATA_BYTES + i);
	}
	return 0;
}

static uint16_t get(uint8_t *data, struct av_node_port arrival, uint16_t attribute,
		    uint32_t modifier)
{
	switch (attribute) {
	case NODE_DESCRIPTION:
		av_node_description(arrival, (char *)data);
		return 0;
	case NODE_INFO:
		av_put_node_info(data, arrival);
		return 0;
	case PORT_INFO:
		return get_port_info(data, arrival, modifier);
	case GUID_INFO:
		av_set_field(data, 8, av_node_port_guid(arrival));
		return modifier ? AV_MAD_BAD_VALUE : 0;
	case PKEY_TABLE:
		av_set_field(data, 2, AV_DEFAULT_PKEY);
		return (uint16_t)modifier ? AV_MAD_BAD_VALUE : 0;
	case SL_TO_VL_TABLE: /* each service level uses lane 0 */
		return 0;
	default:
		return arrival.device
			       ? AV_MAD_UNSUPPORTED
			       : get_of_switch(data, arrival.switch_index, attribute, modifier);
	}
}

void av_sma_answer(uint8_t *mad, struct av_node_port arrival)
{
	uint8_t *data = memset(mad + AV_MAD_DATA, 0, DATA_BYTES);
	uint16_t status = AV_MAD_UNSUPPORTED;

	if (mad[AV_MAD_CLASS_VERSION] != 1)
		status = AV_MAD_BAD_VERSION;
	else if (mad[AV_MAD_METHOD] == AV_METHOD_GET)
		status = get(data, arrival, av_field(mad + AV_MAD_ATTRIBUTE, 2),
			     av_field(mad + AV_MAD_MODIFIER, 4));
	av_mad_make_response(mad,
			     status | (mad[AV_MAD_CLASS] == AV_CLASS_DIRECTED ? RETURNING : 0));
}

bool av_sma_follow_route(uint8_t *mad, struct av_node_port *at)
{
	if (mad[HOP_COUNT] > MAX_HOPS)
		return false;
	for (unsigned hop = 1; hop <= mad[HOP_COUNT]; hop++) {
		struct av_node_port way_out = *at;

		way_out.number = mad[EXITS + hop];
		/* An adapter forwards nothing. It only sends, by the port that was opened. */
		if (at->device && (hop > 1 || way_out.number != at->number))
			return false;
		if (!av_node_neighbour(way_out, at) || !av_nodes_connected(way_out, *at))
			return false;
		mad[ENTRANCES + hop] = (uint8_t)at->number;
	}
	return true;
}
