/* Who this process is, and what other users can reach. Nothing here allocates. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct av_user {
	unsigned long outer_uid; /* the effective uid, as it is outside our user namespace */
	bool can_change;         /* we are root, and there are other users to become */
};

struct av_user av_current_user(void);
/* The prefix and 32 digits that no other user can guess. Returns 0 or an errno. */
int av_random_name(char *name, size_t size, const char *prefix);
bool av_is_in_group(gid_t group);
/* Whether the directory and all those above it let every user pass. */
bool av_everyone_can_enter(const char *directory);
