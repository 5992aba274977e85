/*
 * Who may use the daemon. Its own user may. Another user must show the token of a fabric that a
 * process of our own user has shown before: see av_fabric_token.
 */
#include <sys/socket.h>

#include "programs/daemon/daemon.h"

#define MAX_TOKENS 64
#define MAX_UNPROVEN 256

static uint64_t tokens[MAX_TOKENS];
static unsigned tokens_added;
/* Descriptors of other users' connections that have shown nothing yet; 0 where there is none. */
static int unproven[MAX_UNPROVEN];
static unsigned unproven_added;

static bool is_known(uint64_t token)
{
	for (unsigned i = 0; token && i < MAX_TOKENS; i++)
		if (tokens[i] == token)
			return true;
	return false;
}

/* The oldest is hung up on, so that strangers can use up neither our descriptors nor this table. */
void admission_begin(int fd)
{
	if (av_peer_user(fd) == geteuid())
		return;

	int *slot = &unproven[unproven_added++ % MAX_UNPROVEN];

	if (*slot)
		shutdown(*slot, SHUT_RDWR);
	*slot = fd;
}

bool admission_check(int fd, uint64_t token, uint64_t token_in_use)
{
	if (av_peer_user(fd) == geteuid()) {
		if (token && !is_known(token))
			tokens[tokens_added++ % MAX_TOKENS] = token;
		return true;
	}
	if (!is_known(token) && (!token || token != token_in_use))
		return false;
	admission_end(fd);
	return true;
}

void admission_end(int fd)
{
	for (unsigned i = 0; i < MAX_UNPROVEN; i++)
		if (unproven[i] == fd)
			unproven[i] = 0;
}
