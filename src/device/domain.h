/* Protection domains, XRC domains and address handles. */
#pragma once

#include "device/device.h"

/* A PD number has 24 bits, and above them the index of its device. */
#define AV_PD_DEVICE_SHIFT 24

struct av_pd {
	struct ibv_pd ibv; /* handle is the PD number, which is never 0 */
	struct av_object object;
	uint32_t number;
	struct av_pd *parent; /* for a parent domain: the PD whose number it shares */
};

struct av_xrcd {
	struct ibv_xrcd ibv;
	struct av_object object;
	uint64_t id; /* the same in every process that opened the same file */
	int fd;
};

/* An address vector, checked and resolved. */
struct av_route {
	struct ibv_ah_attr attr;
	union ibv_gid sgid;
	const struct av_port *port; /* where it starts */
	const struct av_link *link;
	av_port_id dest_port; /* 0 unless it leads to a port of this fabric */
	bool multicast;
};

struct av_ah {
	struct ibv_ah ibv;
	uint32_t pd_number;
	struct av_route route;
	struct av_object object; /* unused in an AH that lives for one post */
};

#define av_pd(pointer) ((struct av_pd *)(pointer))
#define av_xrcd(pointer) ((struct av_xrcd *)(pointer))
#define av_ah(pointer) ((struct av_ah *)(pointer))

/* parent is NULL, except for a parent domain. */
struct av_pd *av_pd_create(struct av_context *context, struct av_pd *parent);
int av_pd_destroy(struct av_pd *pd);

struct av_xrcd *av_xrcd_open(struct av_context *context, int fd, int open_flags);
int av_xrcd_close(struct av_xrcd *xrcd);

bool av_lid_is_multicast(uint16_t lid);
bool av_route_resolve(const struct av_device *device, const struct ibv_ah_attr *attr,
		      struct av_route *route, struct av_cause *cause);
/* Whether it ends at this port. Ethernet ports may share an address. */
bool av_route_leads_to(const struct av_route *route, av_port_id port);
struct av_ah *av_ah_create(struct av_pd *pd, const struct ibv_ah_attr *attr);
int av_ah_destroy(struct av_ah *ah);
