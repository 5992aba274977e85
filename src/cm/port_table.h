/*
 * Who has bound which rdma_cm port, for the whole fabric. A dead member holds nothing. Callers have
 * joined the fabric, and within one process they call one at a time.
 */
#pragma once

#include "cm/address.h"
#include "ipc/fabric.h"

struct av_cm_port {
	av_member_id member;
	uint16_t space;
	struct av_cm_address address;
	bool listening;
	bool reusable;   /* others that say so too may bind it as well */
	bool one_family; /* a wildcard that covers only its own family */
};

/* A claim on a port; 0 is none. */
typedef uint32_t av_cm_claim;

/*
 * Binds a port, or with port 0 finds a free one and fills it in. Returns 0 or an errno. As on Linux
 * that is EADDRINUSE for the same address and EADDRNOTAVAIL where a wildcard overlaps; both fill in
 * the holder.
 */
int av_cm_port_claim(struct av_cm_port *port, av_cm_claim *claim, struct av_cm_port *holder);
/* Changes a claim's flags, or narrows its wildcard, under the same rules. */
int av_cm_port_update(const struct av_cm_port *port, av_cm_claim *claim, struct av_cm_port *holder);
void av_cm_port_release(av_cm_claim claim);

/* Whether a port, once it listens, takes a request for this address. */
bool av_cm_port_serves(const struct av_cm_port *port, uint16_t space,
		       const struct av_cm_address *address);

/*
 * The port that serves the address, for preference one that listens. Its member is 0 if none does.
 */
struct av_cm_port av_cm_port_holder(uint16_t space, const struct av_cm_address *address);

/* Visits the living holders of one port number, or with 0 of all. Returns 0 or an errno. */
int av_cm_each_port(uint16_t number, void (*visit)(const struct av_cm_port *port, void *argument),
		    void *argument);
