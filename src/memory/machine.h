/* Which access methods this machine allows. For the command; it needs no fabric. */
#pragma once

#include <stdbool.h>

/* Each is NULL if nothing is in the way, else a phrase that says what is. Copy always works. */
struct av_machine {
	const char *no_mapping;
	const char *no_adoption;              /* then only shared memory is mapped */
	const char *no_adoption_with_threads; /* then only a program with one thread adopts */
	const char *no_adoption_with_pinners; /* then one with io_uring or AIO adopts nothing */
	const char *no_attach;
	bool attach_on_request; /* no_attach is set, but --memory attach would lift it */
	bool indexed_maps;      /* else registration slows as mappings grow in number */
};

struct av_machine av_probe_machine(void);
