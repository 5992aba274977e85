/* The language of --fault. docs/debugging.md describes it. */
#pragma once

#include "diag/text.h"
#include "diag/wire_faults.h"

#define AV_MAX_FAULTS 32
#define AV_FAULT_NAME_SIZE 48

enum av_fault_kind {
	AV_FAULT_FAIL,
	AV_FAULT_ERRNO,
	AV_FAULT_DELAY,
	AV_FAULT_LATE,
	AV_FAULT_BREAK,
	AV_FAULT_PORT_DOWN,
	AV_FAULT_FATAL,
};

enum av_fault_operation {
	AV_FAULT_SEND = 1 << 0,
	AV_FAULT_WRITE = 1 << 1,
	AV_FAULT_READ = 1 << 2,
	AV_FAULT_ATOMIC = 1 << 3,
	AV_FAULT_BIND = 1 << 4, /* and whatever else a QP does by itself */
	AV_FAULT_RECV = 1 << 5,
};

/* One clause. A selector that is 0 or empty is absent. */
struct av_fault {
	enum av_fault_kind kind;
	uint64_t value, longest; /* a status, an errno or a port; or the two ends of a time */
	uint64_t operations;     /* enum av_fault_operation */
	uint64_t qp, min_bytes, after;
	uint64_t nth, from, every, times;
	double share;
	uint64_t duration;     /* for which a port stays down */
	uint64_t rank;         /* plus 1 */
	unsigned host, device; /* likewise */
	bool timed;            /* it strikes at `after`, and not at an operation */
	char call[AV_FAULT_NAME_SIZE], program[AV_FAULT_NAME_SIZE];
};

struct av_fault_spec {
	unsigned count;
	struct av_fault faults[AV_MAX_FAULTS];
	struct av_wire_faults wire; /* its seed is that of all the faults */
	bool has_wire;
};

struct av_fault_mistake {
	size_t offset, length; /* of the part that is wrong */
	char message[256];
};

bool av_fault_parse(const char *text, struct av_fault_spec *spec, struct av_fault_mistake *mistake);
/* The same, but it says on stderr what is wrong, and where. */
bool av_fault_read(const char *text, struct av_fault_spec *spec);
