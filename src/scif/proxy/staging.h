/*
 * Staging: the memory through which one direction of a connection passes, registered with both SCIF
 * and verbs. Slices are taken and given back in order. Each of the WINDOW slots also has a word for
 * a fence signal.
 */
#pragma once

#include <infiniband/verbs.h>
#include <scif.h>
#include <stdbool.h>

#include "scif/proxy/wire.h"

#define STAGING_BYTES (4U << 20)

struct slice {
	uint32_t start, length;
	uint32_t charged; /* with padding, and with any gap before it */
};

struct staging {
	scif_epd_t epd;
	char *memory;
	off_t offset;
	struct ibv_mr *mr;
	uint32_t head, used;
};

/* Returns 0 or an errno; staging_close is needed either way. */
int staging_open(struct staging *staging, scif_epd_t epd, struct ibv_pd *pd, unsigned access);
void staging_close(struct staging *staging);

/* False while there is no room. */
bool take_slice(struct staging *staging, uint32_t length, struct slice *slice);
void return_slice(struct staging *staging, struct slice slice);
struct ibv_sge sge_of(const struct staging *staging, struct slice slice);

/* Starts a SCIF transfer between staging and the client's windows. False on failure. */
bool pull(const struct staging *staging, uint32_t to, uint32_t length, off_t from);
bool push(const struct staging *staging, uint32_t from, uint32_t length, off_t to, bool ordered);

/* Segments are numbered from 0, and wrap. The first makes the second true once the transfers so far
 * are done. */
bool signal_when_done(struct staging *staging, uint32_t segment);
bool is_signalled(const struct staging *staging, uint32_t segment);
