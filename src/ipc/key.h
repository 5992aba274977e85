/*
 * The key of a fabric whose members may be different users. Private to ipc/.
 *
 *   HOME/                       others can enter it, but cannot list it
 *   HOME/anyverbs-key           the key; its owner can read it, and with --group the group
 *   HOME/anyverbs-shared-KEY/   the fabric's files, open to whoever can name it
 *     anyverbs-user-UID         one for each user who has had the key
 *
 * So the key admits its holder, and must appear in no message and in no socket's name.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "os/settings.h"

#define AV_KEY_FILE "anyverbs-key"
#define AV_SHARED_PREFIX "anyverbs-shared-"
#define AV_USER_PREFIX "anyverbs-user-"
#define AV_KEY_DIGITS 32

struct av_key_file {
	char key[AV_KEY_DIGITS + 1];
	uid_t owner;
	gid_t readers; /* AV_NO_GROUP if only the owner can read it */
};

bool av_key_is_valid(const char *text);

/* These take a descriptor of HOME, and return 0 or an errno. EPROTO: we did not write that file. */
int av_key_read(int home, struct av_key_file *file);
/* Also succeeds if another process was quicker. */
int av_key_create(int home, gid_t readers);
int av_key_share(int home, gid_t readers);

/*
 * Make a file or a directory that all members can use, whatever our umask. None of them sees it
 * before it has that mode. They return 0, also if it exists, or an errno.
 */
int av_create_shared_file(int directory, const char *name);
int av_create_shared_directory(int directory, const char *name);
