/* Which ways to a peer's memory this machine allows. Needs no fabric, and changes nothing. */
#pragma once

#include <stdbool.h>

/* Each is NULL if the way is open, else a phrase that says what closes it. Copy always works. */
struct av_machine {
	const char *no_mapping;
	const char *no_mapping_with_threads; /* then only single-threaded programs are mapped */
	const char *no_attach;
	bool attach_on_request; /* no_attach is set, but --memory attach would open the way */
	bool indexed_maps;      /* else registration slows as mappings grow in number */
};

struct av_machine av_probe_machine(void);
