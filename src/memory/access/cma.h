/* Cross-memory attach (CMA): process_vm_writev and process_vm_readv, made revocable. */
#pragma once

#include "memory/access/reach.h"

/* Whether this process may try it on that one. */
bool av_cma_reaches(struct av_peer *target);

/* Inside a section. how is as for av_span_copy. */
enum av_copy_result av_cma_copy(struct av_hazard *slot, struct av_peer *target, uint64_t address,
				void *ours, size_t length, unsigned how);
