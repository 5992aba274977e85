/* Parses and matches address prefixes. An IPv4 prefix is kept in its mapped form. */
#include "link/roce/allow.h"

#include <errno.h>
#include <stdlib.h>

#include "os/say.h"
#include "os/settings.h"

#define GID_BITS 128

static bool parse_prefix(const char *text, size_t length, struct av_prefix *prefix)
{
	char copy[INET6_ADDRSTRLEN + sizeof("/128")] = "", *bits;
	unsigned implied = 0;
	struct in_addr ipv4;

	if (length >= sizeof(copy))
		return false;
	memcpy(copy, text, length);
	bits = strchr(copy, '/');
	if (bits)
		*bits++ = '\0';
	if (inet_pton(AF_INET, copy, &ipv4) == 1) {
		prefix->address = av_gid_from_ipv4(&ipv4);
		implied = 8 * AV_GID_IPV4_OFFSET;
	} else if (inet_pton(AF_INET6, copy, &prefix->address) != 1) {
		return false;
	}
	if (bits && (!*bits || strlen(bits) > 3 || bits[strspn(bits, "0123456789")]))
		return false;
	prefix->bits = bits ? implied + (unsigned)strtoul(bits, NULL, 10) : GID_BITS;
	return prefix->bits <= GID_BITS;
}

int av_allow_parse(const char *text, struct av_allow_list *list)
{
	for (list->count = 0; text; list->count++) {
		size_t length = strcspn(text, ",");

		if (list->count == AV_MAX_PREFIXES) {
			av_say(AV_ERROR, "--allow takes at most %d prefixes", AV_MAX_PREFIXES);
			return EINVAL;
		}
		if (!parse_prefix(text, length, &list->prefixes[list->count])) {
			av_say(AV_ERROR,
			       "--allow: \"%.*s\" is not an address or a prefix such as 10.0.0.0/24",
			       (int)length, text);
			return EINVAL;
		}
		text = text[length] ? text + length + 1 : NULL;
	}
	return 0;
}

static bool covers(const struct av_prefix *prefix, const union ibv_gid *address)
{
	unsigned whole = prefix->bits / 8, rest = prefix->bits % 8;

	return av_gid_is_ipv4(&prefix->address) == av_gid_is_ipv4(address) &&
	       !memcmp(&prefix->address, address, whole) &&
	       (!rest || !((prefix->address.raw[whole] ^ address->raw[whole]) >> (8 - rest)));
}

bool av_allowed(const struct av_allow_list *list, const union ibv_gid *address)
{
	for (unsigned i = 0; i < list->count; i++)
		if (covers(&list->prefixes[i], address))
			return true;
	return !list->count;
}

static struct av_allow_list own_list;

int av_allow_start(void)
{
	return av_allow_parse(av_settings()->allow, &own_list);
}

bool av_is_allowed(const union ibv_gid *address)
{
	return av_allowed(&own_list, address);
}
