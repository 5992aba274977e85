/* Each kind of record has a function that offers them all. The query's components choose. */
#include "subnet/sa.h"

#include <stdlib.h>

#include "link/local/groups.h"
#include "subnet/sma.h"
#include "wire/gid.h"
#include "wire/management.h"

enum {
	VERSION = 2,
	RMPP_HEADER = 24,
	WHOLE_TRANSFER = 0x01010700, /* version 1, data; active, first and last */
	RECORD_WORDS = 44,
	COMPONENT_MASK = 48,
	DATA = 56,
	LARGEST_RECORD = 112,
	LARGEST_TABLE = 16 << 20,
	MATCHES_CAPABILITIES = 0x2000,
	HAS_MULTICAST = 0x0200,
};

enum status {
	NO_RESOURCES = 0x100,
	INVALID_REQUEST = 0x200,
	NO_RECORDS = 0x300,
	TOO_MANY_RECORDS = 0x400,
	INSUFFICIENT_COMPONENTS = 0x600,
};

/* The components that are not simply compared, by their bit in the mask. */
enum {
	PORT_CAPABILITIES = 7,
	PATH_DGID = 2,
	PATH_SGID = 3,
	PATH_DLID = 4,
	PATH_SLID = 5,
	PATH_PKEY = 13,
	PATH_MTU_SELECTOR = 16,
	GROUP_MGID = 0,
	GROUP_QKEY = 2,
};

/* An MTU, a rate and a lifetime each have a selector in their top two bits. */
enum {
	LESS_THAN = 0x40,
	EXACTLY = 0x80,
	SELECTOR = 0xc0,
	RATE_100 = 16,
	LIFETIME = 16,
	REVERSIBLE = 0x80,
	IPOIB_QKEY = 0x0b1b,
};

struct query {
	const struct record_kind *kind;
	const uint8_t *wanted;
	uint64_t mask;
	uint32_t modifier;
	uint8_t *response;
	size_t length, room;
	bool overflowed;
};

struct record_kind {
	uint16_t attribute, size;
	void (*offer_all)(struct query *query);
	uint16_t component_bits[32]; /* of those that are compared, up to a zero */
};

static bool asks_for(const struct query *query, unsigned component)
{
	return query->mask >> component & 1;
}

static bool matches(const struct query *query, const uint8_t *record)
{
	const uint16_t *bits = query->kind->component_bits;

	for (unsigned component = 0, start = 0; bits[component]; start += bits[component++])
		for (unsigned bit = start;
		     asks_for(query, component) && bit < start + bits[component]; bit++)
			if ((record[bit / 8] ^ query->wanted[bit / 8]) & 0x80 >> bit % 8)
				return false;
	return true;
}

static void offer(struct query *query, const uint8_t *record)
{
	if (query->overflowed || !matches(query, record))
		return;
	if (query->length + query->kind->size > query->room) {
		uint8_t *larger = query->room < LARGEST_TABLE
					  ? realloc(query->response, 2 * query->room)
					  : NULL;

		query->overflowed = !larger;
		if (!larger)
			return;
		query->response = larger;
		query->room *= 2;
	}
	memcpy(query->response + query->length, record, query->kind->size);
	query->length += query->kind->size;
}

/* Goes on to the next port with a LID that the subnet manager can reach. *lid starts at 0. */
static bool next_end_port(uint16_t *lid, struct av_node_port *at)
{
	while ((*lid = av_next_lid(*lid)))
		if (av_node_at_lid(*lid, at) && av_nodes_connected((struct av_node_port){0}, *at))
			return true;
	return false;
}

static void offer_nodes(struct query *query)
{
	struct av_node_port at;

	for (uint16_t lid = 0; next_end_port(&lid, &at);) {
		uint8_t record[LARGEST_RECORD] = {0};

		av_set_field(record, 2, lid);
		av_put_node_info(record + 4, at);
		av_node_description(at, (char *)record + 44);
		offer(query, record);
	}
}

static unsigned last_port_of(struct av_node_port at)
{
	return at.device ? at.number : av_node_port_count(at);
}

/* The top bit of the modifier asks for the ports that have at least the given capabilities. */
static void offer_ports(struct query *query)
{
	uint32_t needed = 0;
	struct av_node_port at;

	if (asks_for(query, PORT_CAPABILITIES) && query->modifier >> 31) {
		needed = av_field(query->wanted + 24, 4);
		query->mask &= ~(UINT64_C(1) << PORT_CAPABILITIES);
	}
	for (uint16_t lid = 0; next_end_port(&lid, &at);) {
		for (unsigned last = last_port_of(at); at.number <= last; at.number++) {
			uint8_t record[LARGEST_RECORD] = {0};

			av_set_field(record, 2, lid);
			record[2] = (uint8_t)at.number;
			av_put_port_info(record + 4, at, at.number);
			if (!(needed & ~av_field(record + 24, 4)))
				offer(query, record);
		}
	}
}

static void offer_switches(struct query *query)
{
	for (uint16_t lid = AV_SM_LID; lid; lid = av_next_lid(lid)) {
		uint8_t record[LARGEST_RECORD] = {0};

		av_set_field(record, 2, lid);
		av_put_switch_info(record + 4);
		offer(query, record);
	}
}

static void offer_manager(struct query *query)
{
	uint8_t record[LARGEST_RECORD] = {0};

	av_set_field(record, 2, AV_SM_LID);
	av_put_sm_info(record + 4);
	offer(query, record);
}

static void offer_links(struct query *query)
{
	struct av_node_port at, other;

	for (uint16_t lid = 0; next_end_port(&lid, &at);) {
		for (unsigned last = last_port_of(at); at.number <= last; at.number++) {
			uint8_t record[LARGEST_RECORD] = {0}, *cursor = record;

			if (!av_node_neighbour(at, &other) || !av_nodes_connected(at, other))
				continue;
			av_put(&cursor, lid, 2);
			av_put(&cursor, at.number, 1);
			av_put(&cursor, other.number, 1);
			av_put(&cursor, av_node_lid(other), 2);
			offer(query, record);
		}
	}
}

/* 0 if no MTU will do. */
static unsigned choose_mtu(const struct query *query)
{
	unsigned selector = query->wanted[54] & SELECTOR, mtu = query->wanted[54] & ~SELECTOR;

	if (!asks_for(query, PATH_MTU_SELECTOR) || selector == SELECTOR)
		return IBV_MTU_4096;
	if (selector == EXACTLY)
		return mtu <= IBV_MTU_4096 ? mtu : 0;
	if (selector == LESS_THAN)
		return mtu ? AV_MIN(mtu - 1, IBV_MTU_4096) : 0;
	return mtu < IBV_MTU_4096 ? IBV_MTU_4096 : 0;
}

/* Writes one end of a path, and says whether the query allows it. */
static bool put_end(const struct query *query, uint8_t *record, struct av_node_port at, bool source)
{
	size_t gid = source ? 24 : 8, lid = source ? 42 : 40;

	av_set_field(record + gid, 8, AV_LINK_LOCAL_PREFIX);
	av_set_field(record + gid + 8, 8, av_node_port_guid(at));
	av_set_field(record + lid, 2, av_node_lid(at));
	return (!asks_for(query, source ? PATH_SGID : PATH_DGID) ||
		!memcmp(record + gid, query->wanted + gid, sizeof(union ibv_gid))) &&
	       (!asks_for(query, source ? PATH_SLID : PATH_DLID) ||
		!memcmp(record + lid, query->wanted + lid, 2));
}

/* The service id, the flow label, the class and the service level are the asker's to choose. */
static void offer_paths(struct query *query)
{
	uint16_t partition = av_field(query->wanted + 50, 2) | 0x8000;
	uint8_t record[LARGEST_RECORD] = {0};
	struct av_node_port source, destination;

	if (!choose_mtu(query) || (asks_for(query, PATH_PKEY) && partition != AV_DEFAULT_PKEY))
		return;
	memcpy(record, query->wanted, 54);
	record[49] = REVERSIBLE;
	av_set_field(record + 50, 2, AV_DEFAULT_PKEY);
	record[54] = (uint8_t)(EXACTLY | choose_mtu(query));
	record[55] = EXACTLY | RATE_100;
	record[56] = EXACTLY | LIFETIME;
	for (uint16_t from = 0; !query->overflowed && next_end_port(&from, &source);) {
		if (!put_end(query, record, source, true))
			continue;
		for (uint16_t to = 0; next_end_port(&to, &destination);)
			if (put_end(query, record, destination, false))
				offer(query, record);
	}
}

static void put_group(uint8_t *record, const union ibv_gid *group)
{
	memcpy(record, group, sizeof(*group));
	av_set_field(record + 36, 2, av_multicast_lid(group));
	record[38] = EXACTLY | IBV_MTU_4096;
	av_set_field(record + 40, 2, AV_DEFAULT_PKEY);
	record[42] = EXACTLY | RATE_100;
	record[43] = EXACTLY | LIFETIME;
	record[48] = (uint8_t)(group->raw[1] << 4 | (record[48] & 0xf)); /* scope, and membership */
}

/* As a real one does for a query without the SM_Key, this gives each group once, and no member. */
static void offer_groups(struct query *query)
{
	union ibv_gid group;

	for (uint32_t position = 0; av_group_list(&group, &position);) {
		uint8_t record[LARGEST_RECORD] = {0};
		size_t at = DATA;

		while (at < query->length &&
		       memcmp(query->response + at, &group, sizeof(group)) != 0)
			at += query->kind->size;
		put_group(record, &group);
		if (at == query->length)
			offer(query, record);
	}
}

/* Membership belongs to QPs, so joining and leaving only work out the group's address. */
static uint16_t change_membership(struct query *query)
{
	uint8_t *record = query->response + DATA;
	union ibv_gid group;

	memcpy(&group, query->wanted, sizeof(group));
	if (!asks_for(query, GROUP_MGID))
		return INSUFFICIENT_COMPONENTS;
	if (!av_gid_is_multicast(&group))
		return INVALID_REQUEST;
	memcpy(record, query->wanted, query->kind->size);
	put_group(record, &group);
	if (!asks_for(query, GROUP_QKEY))
		av_set_field(record + 32, 4, IPOIB_QKEY);
	query->length += query->kind->size;
	return 0;
}

static void offer_class(struct query *query)
{
	uint8_t record[LARGEST_RECORD] = {0};

	av_put_class_port_info(record, VERSION, MATCHES_CAPABILITIES | HAS_MULTICAST);
	offer(query, record);
}

static const struct record_kind kinds[] = {
	{AV_MAD_CLASS_PORT_INFO, 72, offer_class, {0}},
	{0x11, 112, offer_nodes, {16, 16, 8, 8, 8, 8, 64, 64, 64, 16, 16, 32, 8, 24, 512}},
	{0x12, 72, offer_ports, {16, 8, 8, 64, 64, 16, 16, 32, 16, 16, 8, 8, 8, 8, 4, 4, 4, 4}},
	{0x14, 24, offer_switches, {16}},
	{0x18, 32, offer_manager, {16, 16, 64}},
	{0x20, 8, offer_links, {16, 8, 8, 16}},
	{0x35, 64, offer_paths, {0}},
	{0x38, 56, offer_groups, {128, 128, 32, 16}},
};

static uint16_t run_query(struct query *query, uint8_t method)
{
	if (!query->kind)
		return AV_MAD_UNSUPPORTED;
	if (method == AV_METHOD_SET || method == AV_METHOD_DELETE)
		return query->kind->offer_all == offer_groups ? change_membership(query)
							      : AV_MAD_UNSUPPORTED;
	if (method != AV_METHOD_GET && method != AV_METHOD_GET_TABLE)
		return AV_MAD_UNSUPPORTED;
	query->kind->offer_all(query);
	if (query->overflowed)
		return NO_RESOURCES;
	if (method == AV_METHOD_GET_TABLE || query->length == (size_t)DATA + query->kind->size)
		return 0;
	return query->length == DATA ? NO_RECORDS : TOO_MANY_RECORDS;
}

uint8_t *av_sa_answer(const uint8_t *request, size_t *length)
{
	struct query query = {.wanted = request + DATA,
			      .mask = av_field(request + COMPONENT_MASK, 8),
			      .modifier = av_field(request + AV_MAD_MODIFIER, 4),
			      .response = calloc(1, AV_MAD_BYTES),
			      .length = DATA,
			      .room = AV_MAD_BYTES};

	if (!query.response)
		return NULL;
	for (size_t i = 0; i < AV_COUNT(kinds); i++)
		if (kinds[i].attribute == av_field(request + AV_MAD_ATTRIBUTE, 2))
			query.kind = &kinds[i];

	uint16_t status = request[AV_MAD_CLASS_VERSION] == VERSION
				  ? run_query(&query, request[AV_MAD_METHOD])
				  : AV_MAD_BAD_VERSION;
	uint8_t *response = memcpy(query.response, request, AV_MAD_HEADER_BYTES);
	bool is_table = request[AV_MAD_METHOD] == AV_METHOD_GET_TABLE;

	av_mad_make_response(response, status);
	av_set_field(response + COMPONENT_MASK, 8, av_field(request + COMPONENT_MASK, 8));
	if (status) {
		memset(response + DATA, 0, AV_MAD_BYTES - DATA);
		query.length = DATA;
	} else {
		av_set_field(response + RECORD_WORDS, 2, query.kind->size / 8);
	}
	if (is_table) {
		av_set_field(response + RMPP_HEADER, 4, WHOLE_TRANSFER);
		av_set_field(response + RMPP_HEADER + 4, 4, 1); /* the segment */
		av_set_field(response + RMPP_HEADER + 8, 4, query.length - AV_MAD_RMPP_END);
	}
	*length = is_table ? query.length : AV_MAD_BYTES;
	return response;
}
