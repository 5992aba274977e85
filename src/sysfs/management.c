/* The files by which libibumad finds a port's device for management datagrams. */
#include <stdio.h>

#include "sysfs/walk.h"

void av_show_management(struct av_walk *walk, const struct av_port *port)
{
	char node[16];

	(void)snprintf(node, sizeof(node), "umad%u", av_port_on_host(port));
	av_walk_node(walk, node);
	av_walk_enter(walk, "sys/class/infiniband_mad/%s", node);
	av_walk_text(walk, "ibdev", "%s", port->device->name);
	av_walk_text(walk, "port", "%u", port->number);
}
