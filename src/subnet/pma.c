/*
 * An adapter's counters are those in sysfs. A switch's port has sent what its adapter received, and
 * the other way round, but for an offset that lets either be cleared without the other.
 */
#include "subnet/pma.h"

#include "diag/counters.h"
#include "diag/watch/status_query.h"
#include "os/engine.h"
#include "subnet/table.h"
#include "topology/hosts.h"
#include "wire/management.h"

enum {
	PORT_COUNTERS = 0x12,
	EXTENDED_COUNTERS = 0x1d,
	ALL_PORTS = 0xff,
	CAN_SELECT_ALL_PORTS = 0x100,
	HAS_WIDE_COUNTERS = 0x400, /* without those for unicast and multicast */
	SELECTION_BYTES = 4,
};

static const struct field {
	uint16_t attribute;
	uint8_t offset, size, select_bit;
	enum av_counter of_adapter, of_switch; /* AV_COUNTERS for none */
} fields[] = {
	{PORT_COUNTERS, 7, 1, 2, AV_LINK_DOWNED, AV_LINK_DOWNED},
	{PORT_COUNTERS, 8, 2, 3, AV_RCV_ERRORS, AV_COUNTERS},
	{PORT_COUNTERS, 14, 2, 6, AV_XMIT_DISCARDS, AV_COUNTERS},
	{PORT_COUNTERS, 24, 4, 12, AV_XMIT_BYTES, AV_RCV_BYTES},
	{PORT_COUNTERS, 28, 4, 13, AV_RCV_BYTES, AV_XMIT_BYTES},
	{PORT_COUNTERS, 32, 4, 14, AV_XMIT_PACKETS, AV_RCV_PACKETS},
	{PORT_COUNTERS, 36, 4, 15, AV_RCV_PACKETS, AV_XMIT_PACKETS},
	{EXTENDED_COUNTERS, 8, 8, 0, AV_XMIT_BYTES, AV_RCV_BYTES},
	{EXTENDED_COUNTERS, 16, 8, 1, AV_RCV_BYTES, AV_XMIT_BYTES},
	{EXTENDED_COUNTERS, 24, 8, 2, AV_XMIT_PACKETS, AV_RCV_PACKETS},
	{EXTENDED_COUNTERS, 32, 8, 3, AV_RCV_PACKETS, AV_XMIT_PACKETS},
};

struct offsets {
	_Atomic uint64_t of[AV_LINK_DOWNED + 1];
};

static uint64_t read_field(const struct field *field, struct av_node_port at, bool clear,
			   struct offsets *offsets)
{
	const struct av_port *port = av_node_adapter(at);
	enum av_counter counter = at.device ? field->of_adapter : field->of_switch;

	if (!port || counter == AV_COUNTERS)
		return 0;

	_Atomic uint64_t *offset = &offsets[port->id - 1].of[counter];

	if (clear && at.device)
		*offset += av_counter_clear(port->id, counter);
	else if (clear)
		*offset = -av_counter_value(port->id, counter);
	return av_counter_value(port->id, counter) + (at.device ? 0 : *offset);
}

static uint16_t answer_counters(uint8_t *data, struct av_node_port at, uint16_t attribute, bool set)
{
	static struct av_table table;
	unsigned selected = data[1] ?: at.device ? at.number : 0;
	unsigned first = selected == ALL_PORTS ? 1 : selected;
	unsigned last = selected == ALL_PORTS ? av_node_port_count(at) : selected;
	uint64_t to_clear = set ? av_field(data + 2, 2) : 0;
	struct offsets *offsets = av_table_map(&table, "kept-switch-counters",
					       sizeof(*offsets) * av_host_count() * AV_MAX_DEVICES);

	if (!offsets || last > av_node_port_count(at))
		return AV_MAD_BAD_VALUE;
	/* The engine, which repeats requests, is also the one that would hear the answers. */
	if (!av_on_engine_thread())
		av_status_settle_counters();
	memset(data + SELECTION_BYTES, 0, AV_MAD_BYTES - AV_MAD_DATA - SELECTION_BYTES);
	for (const struct field *field = fields; field < fields + AV_COUNT(fields); field++) {
		uint64_t sum = 0, most = UINT64_MAX >> (64 - 8 * field->size);

		if (field->attribute != attribute)
			continue;
		for (at.number = first; at.number <= last; at.number++)
			sum += read_field(field, at, to_clear >> field->select_bit & 1, offsets);
		av_set_field(data + field->offset, field->size, AV_MIN(sum, most));
	}
	return 0;
}

void av_pma_answer(uint8_t *mad, struct av_node_port arrival)
{
	uint16_t attribute = av_field(mad + AV_MAD_ATTRIBUTE, 2), status = 0;
	bool set = mad[AV_MAD_METHOD] == AV_METHOD_SET;
	uint8_t *data = mad + AV_MAD_DATA;

	if (mad[AV_MAD_CLASS_VERSION] != 1)
		status = AV_MAD_BAD_VERSION;
	else if (attribute == PORT_COUNTERS || attribute == EXTENDED_COUNTERS)
		status = answer_counters(data, arrival, attribute, set);
	else if (attribute == AV_MAD_CLASS_PORT_INFO && !set)
		av_put_class_port_info(memset(data, 0, AV_MAD_BYTES - AV_MAD_DATA), 1,
				       CAN_SELECT_ALL_PORTS | HAS_WIDE_COUNTERS);
	else
		status = AV_MAD_UNSUPPORTED;
	av_mad_make_response(mad, status);
}
