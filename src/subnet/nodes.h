/*
 * The InfiniBand subnet that management tools see. Each adapter port of each host is cabled to a
 * switch, in the order of their LIDs. Switch 0 has the subnet manager. If the ports do not fit on
 * it, it becomes the spine above as many leaves as they need. No data passes through any of them.
 */
#pragma once

#include "topology/ports.h"

#define AV_NO_ROUTE 0xff

/* One port of one node. */
struct av_node_port {
	const struct av_device *device; /* NULL on a switch */
	unsigned switch_index;
	unsigned number; /* on a switch, 0 is its own port */
};

struct av_node_port av_node_of(const struct av_port *port);
bool av_node_at_lid(uint16_t lid, struct av_node_port *at);
/* Gives all LIDs in order, from 0 until it gives 0 again. */
uint16_t av_next_lid(uint16_t lid);
uint16_t av_highest_lid(void);

unsigned av_node_port_count(struct av_node_port at);
/* Every port of a switch has the LID and the GUID of port 0. */
uint16_t av_node_lid(struct av_node_port at);
uint64_t av_node_port_guid(struct av_node_port at);
uint64_t av_node_guid(struct av_node_port at);
void av_node_description(struct av_node_port at, char text[AV_DESCRIPTION_BYTES]);

/* The other end of the port's cable, if it has one. */
bool av_node_neighbour(struct av_node_port at, struct av_node_port *other);
/* The adapter's port at either end of that cable, or NULL. */
const struct av_port *av_node_adapter(struct av_node_port at);
/* The port by which a switch forwards to a LID, or AV_NO_ROUTE. */
unsigned av_switch_route(unsigned switch_index, uint16_t lid);

bool av_node_port_is_up(struct av_node_port at);
/* Whether a packet gets from one to the other, past links and hosts that have been made to fail. */
bool av_nodes_connected(struct av_node_port from, struct av_node_port to);
