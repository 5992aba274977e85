/* --allow: the addresses whose packets this process accepts. */
#pragma once

#include "wire/gid.h"

#define AV_MAX_PREFIXES 256

struct av_allow_list {
	unsigned count; /* 0 allows everybody */
	struct av_prefix {
		union ibv_gid address;
		unsigned bits;
	} prefixes[AV_MAX_PREFIXES];
};

/*
 * text is addresses or CIDR prefixes separated by commas, or NULL. Returns 0, or EINVAL after one
 * line on stderr.
 */
int av_allow_parse(const char *text, struct av_allow_list *list);
bool av_allowed(const struct av_allow_list *list, const union ibv_gid *address);

/* The same for this process's own --allow. The first returns as av_allow_parse does. */
int av_allow_start(void);
bool av_is_allowed(const union ibv_gid *address);
