/* Sites: the places in a program that called us. */
#pragma once

#include "diag/text.h"

#define AV_SITE_FRAMES 4

/*
 * What to store in place of a return address that is to be reported later, while the call is still
 * on the stack. Without optimisation ibv_post_send is a function in the program, so its return
 * address says nothing, and its caller is kept too. Otherwise this costs a few loads. Keeping a
 * kept site, or NULL, changes nothing.
 */
const void *av_site_keep(const void *site);

/* The same for the nearest caller outside this library. Only the stack says who that is. */
const void *av_site_of_program(void);
/* After this, keeping a site allocates nothing. */
void av_site_prepare(void);

/* Whether the call came from outside the executable. Takes no lock. */
bool av_site_is_in_library(const void *site);
/* The same, but librdmacm counts as the program, whose wishes it passes on. Asks the loader. */
bool av_site_is_in_middleware(const void *site);

struct av_stack_frame {
	char function[96]; /* each of the three is empty if it is not known */
	char file[160];
	char object[64];
	unsigned line;
	uintptr_t offset; /* in the object */
	bool in_executable;
};

/* The site, and as many of its callers as are known. Slow. Any lock may be held. */
struct av_place {
	unsigned count;
	struct av_stack_frame frames[AV_SITE_FRAMES];
};

void av_site_resolve(const void *site, struct av_place *place);

/* The same for two calls only if av_site_resolve would give the same. Costs microseconds. */
uint64_t av_site_hash(const void *site);

/* As "post (client.c:42), called from main (client.c:80)". */
void av_text_add_place(struct av_text *text, const struct av_place *place);
/* Only the site itself, and false if it is not known. */
bool av_text_add_site(struct av_text *text, const void *site);
