/* Addresses as tests write them. */
#pragma once

#include "support/harness.h"
#include "wire/gid.h"

static inline union ibv_gid gid_of(const char *address)
{
	union ibv_gid gid;

	if (inet_pton(AF_INET, address, &gid) == 1)
		return av_gid_from_ipv4(&gid);
	assert_int_equal(inet_pton(AF_INET6, address, &gid), 1);
	return gid;
}
