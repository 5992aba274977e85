/* What the kernel has mapped in this process. Nothing here allocates or locks, and
 * the look-ups suit a hold (adopt/hold.h). */
#pragma once

#include "memory/kernel.h"

struct av_mapping {
	struct av_range range;
	uint64_t offset; /* in the file, of range.start */
	uint64_t inode;  /* 0 if anonymous */
	dev_t device;
	int protection;
	bool shared;
	enum {
		AV_MAPPING_ORDINARY,
		AV_MAPPING_SPECIAL, /* the main stack, the vDSO and the like */
		AV_MAPPING_SEGMENT, /* of SysV; the inode is its id */
		AV_MAPPING_AIO,     /* the ring of an AIO context */
		AV_MAPPING_RING     /* of io_uring */
	} kind;
};

/* A walk upwards through the mappings. */
struct av_maps {
	int fd;
	bool as_text;
	bool borrowed; /* the descriptor is the one that we keep open */
	struct av_mapping last;
	size_t used, filled;
	char text[512];
};

/* Keeps a descriptor open for queries, and closes it in a forked child. Both are optional. */
void av_maps_start(void);
void av_maps_forget(void);

/* Whether a look-up takes constant time (PROCMAP_QUERY, Linux 6.11). */
bool av_maps_are_indexed(void);

/* False without /proc, or without a free descriptor. */
bool av_maps_open(struct av_maps *maps);
void av_maps_close(struct av_maps *maps);

/* The first mapping that ends above address. Successive addresses must not fall. */
bool av_maps_find(struct av_maps *maps, uint64_t address, struct av_mapping *mapping);

/* The same, but it may leave out the private ones. */
bool av_maps_find_shared(struct av_maps *maps, uint64_t address, struct av_mapping *mapping);

/* One such look-up. The mapping may start above the address. */
bool av_find_mapping(uint64_t address, struct av_mapping *mapping);

/* Bit i says whether names[i] is among the VmFlags of the mapping at address. Slow. */
unsigned av_mapping_flags(uint64_t address, const char *const *names, unsigned count);

/* av_memory_check for memory that is about to be touched: quicker, and faults the pages in. */
bool av_can_touch(struct av_range range, bool writable);
