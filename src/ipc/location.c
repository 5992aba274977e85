/*
 * Where the fabric lives, and who may use it.
 *
 * An ordinary user's fabric is a directory of mode 700. Root's programs may become other users, and
 * --group admits some, so those fabrics have a key (key.h). The launcher passes the key on in the
 * environment. By default, one key serves a fabric for each network namespace.
 *
 *                  without a key           with one
 *   --fabric DIR   DIR                     DIR/anyverbs-shared-KEY
 *   by default     BASE/anyverbs-UID-netN  BASE/anyverbs-UID/anyverbs-shared-KEY/netN
 *   --group GID                            BASE/anyverbs-groupGID/anyverbs-shared-KEY/netN
 */
#include "ipc/location.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ipc/key.h"
#include "os/clock.h"
#include "os/descriptor.h"
#include "os/kept.h"
#include "os/lock.h"
#include "os/namespace.h"
#include "os/say.h"
#include "os/settings.h"
#include "os/user.h"

/* How long a member of a group waits for another, who has made the directory, to write the key. */
#define KEY_TIMEOUT (2 * AV_SECOND)

/* As in AV_KEY_VARIABLE: "OWNER:KEY". The owner names the default directory. */
struct credential {
	unsigned long owner;
	char key[AV_KEY_DIGITS + 1]; /* empty if there is none */
};

struct location {
	char home[PATH_MAX];       /* what the user knows as the fabric directory */
	char files[PATH_MAX + 64]; /* the same, or the key's directory in it */
	char network[32];          /* the subdirectory of a default fabric with a key; else empty */
	struct credential credential;
};

/* The lock guards all of these. Once settled, `chosen` does not change and is read without it. */
static struct av_lock lock;
static _Atomic bool settled;
static struct location chosen, draft;
static struct credential inherited;
static bool quiet;

#define REFUSE(error, ...) (quiet ? (void)0 : av_say(AV_ERROR, __VA_ARGS__), error)

static int refuse_path(const char *path, int error)
{
	return REFUSE(error, "cannot use %s as the fabric directory: %s", path, strerror(error));
}

static const char *base_directory(void)
{
	return eaccess("/dev/shm", W_OK | X_OK) ? "/tmp" : "/dev/shm";
}

static void name_private_default(char *path, size_t size)
{
	(void)snprintf(path, size, "%s/anyverbs-%lu-net%lu", base_directory(),
		       av_current_user().outer_uid, av_network_namespace());
}

static void name_home(char home[PATH_MAX], unsigned long owner)
{
	const struct av_settings *settings = av_settings();
	size_t length = 0;

	if (settings->fabric && settings->fabric[0] != '/' && getcwd(home, PATH_MAX - 1)) {
		length = strlen(home);
		home[length++] = '/';
	}
	if (settings->fabric)
		(void)snprintf(home + length, PATH_MAX - length, "%s", settings->fabric);
	else if (settings->group != AV_NO_GROUP)
		(void)snprintf(home, PATH_MAX, "%s/anyverbs-group%u", base_directory(),
			       settings->group);
	else
		(void)snprintf(home, PATH_MAX, "%s/anyverbs-%lu", base_directory(), owner);
}

static void use_key(const struct credential *credential)
{
	draft.credential = *credential;
	(void)snprintf(draft.files, sizeof(draft.files), "%s/" AV_SHARED_PREFIX "%s", draft.home,
		       credential->key);
	draft.network[0] = '\0';
	if (!av_settings()->fabric)
		(void)snprintf(draft.network, sizeof(draft.network), "net%lu",
			       av_network_namespace());
}

static void use_no_key(void)
{
	if (!av_settings()->fabric)
		name_private_default(draft.home, sizeof(draft.home));
	memcpy(draft.files, draft.home, strlen(draft.home) + 1);
	draft.credential.key[0] = draft.network[0] = '\0';
}

static int open_key_directory(const struct location *location)
{
	return av_open_kept(location->files, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
}

/* Whether the credential admits us to a directory of another user. Our own is checked anew. */
static bool try_credential(const struct credential *credential)
{
	struct stat home;

	if (!credential->key[0])
		return false;
	name_home(draft.home, credential->owner);
	if (!stat(draft.home, &home) && home.st_uid == geteuid())
		return false;
	use_key(credential);

	int fd = open_key_directory(&draft);

	av_close(fd);
	return fd >= 0;
}

static int find_or_make(const char *path, mode_t mode, struct stat *status)
{
	/* Another fabric's sweep may remove an empty default directory between the two calls. */
	for (int attempt = 0; lstat(path, status); attempt++) {
		if (errno != ENOENT || attempt == 100)
			return errno;
		if (!mkdir(path, mode))
			chmod(path, mode); /* despite the umask */
		else if (errno != EEXIST)
			return errno;
	}
	/* Whoever owns a link can point it elsewhere after the check. */
	if (S_ISLNK(status->st_mode) && (status->st_uid == geteuid() || !status->st_uid) &&
	    stat(path, status))
		return errno;
	return 0;
}

static int check_home(const char *path, gid_t group, bool with_key, struct stat *status)
{
	int error = find_or_make(path, with_key ? 0711 : 0700, status);

	if (error == EACCES && inherited.key[0] && geteuid())
		return REFUSE(
			error,
			"uid %u cannot reach the fabric directory %s, since a directory above it is closed; keep the fabric where this user can enter",
			geteuid(), path);
	if (error)
		return refuse_path(path, error);
	if (status->st_uid != geteuid() && group == AV_NO_GROUP)
		return REFUSE(
			EACCES,
			"the fabric directory %s belongs to another user (uid %u); choose your own with --fabric, or share one with --group",
			path, status->st_uid);
	if (!S_ISDIR(status->st_mode))
		return refuse_path(path, ENOTDIR);

	/* Others may enter the directory if its files have a secret name, or will get one. */
	mode_t allowed = (with_key ? 011 : 0) | (status->st_gid == group ? 070 : 0);

	if (status->st_mode & 077 & ~allowed)
		return REFUSE(
			EACCES,
			"the fabric directory %s is open to other users (mode %03o); give it mode 700",
			path, status->st_mode & 0777);
	return 0;
}

/* The owner of a directory has said --group, so the group may enter it and read the key. */
static int admit_group(int home, const struct stat *status, struct av_key_file *file, gid_t group)
{
	bool can_enter = status->st_mode & (status->st_gid == group ? S_IXGRP : S_IXOTH);

	if (status->st_uid == geteuid() && !can_enter &&
	    (chown(draft.home, (uid_t)-1, group) || chmod(draft.home, 0710)))
		return errno;
	if (file->owner != geteuid() || file->readers != AV_NO_GROUP)
		return 0;
	file->readers = group;
	return av_key_share(home, group);
}

static int read_or_make_key(int home, const struct stat *status, struct av_key_file *file)
{
	gid_t group = av_settings()->group;
	uint64_t deadline = av_now() + KEY_TIMEOUT;
	unsigned round = 0;
	int error;

	while ((error = av_key_read(home, file)) == ENOENT && av_now() < deadline) {
		error = av_key_create(home, group);
		if (error && (error != EACCES || status->st_uid == geteuid()))
			return error;
		av_back_off(&round);
	}
	return error || group == AV_NO_GROUP ? error : admit_group(home, status, file, group);
}

static int obtain_key(struct credential *credential)
{
	gid_t group = av_settings()->group;
	struct av_key_file file = {0};
	struct stat status;

	if (group != AV_NO_GROUP && geteuid() && !av_is_in_group(group))
		return REFUSE(EACCES, "--group: uid %u is not a member of group %u", geteuid(),
			      group);

	int error = check_home(draft.home, group, true, &status);

	if (error)
		return error;

	int home = (int)syscall(SYS_openat, AT_FDCWD, draft.home, O_PATH | O_CLOEXEC, 0);

	error = home < 0 ? errno : read_or_make_key(home, &status, &file);
	av_close(home);
	if (error == EPROTO)
		return REFUSE(error,
			      "%s/" AV_KEY_FILE " is damaged, or open to other users; remove it",
			      draft.home);
	if (error && status.st_uid == geteuid())
		return refuse_path(draft.home, error);
	if (!error && file.readers != group && file.readers != AV_NO_GROUP)
		return REFUSE(
			EACCES,
			"the fabric in %s is shared with group %u; say --group %u, or choose another with --fabric",
			draft.home, file.readers, file.readers);
	/*
	 * Only a member can give a file to the group, so this also proves who made the directory.
	 */
	if (error || file.readers != group ||
	    (file.owner != status.st_uid && status.st_gid != group))
		return REFUSE(
			EACCES,
			"the fabric directory %s belongs to another user (uid %u), who has not shared it with group %u",
			draft.home, status.st_uid, group);
	memcpy(credential->key, file.key, sizeof(file.key));
	return 0;
}

/* Root in a user namespace may have given our directory a key. */
static bool home_has_our_key(void)
{
	struct stat key;

	(void)snprintf(draft.files, sizeof(draft.files), "%s/" AV_KEY_FILE, draft.home);
	return !lstat(draft.files, &key) && key.st_uid == geteuid();
}

static bool needs_key(const struct av_user *user)
{
	return av_settings()->group != AV_NO_GROUP || user->can_change || home_has_our_key();
}

enum depth {
	NAME_ONLY, /* makes nothing */
	WITH_KEY,  /* makes the key, if the fabric needs one */
	COMPLETE
};

static int draft_location(enum depth depth)
{
	struct av_user user = av_current_user();
	struct credential own = {.owner = user.outer_uid};
	struct stat status;

	if (try_credential(&chosen.credential) || try_credential(&inherited))
		return 0;
	name_home(draft.home, own.owner);
	if (!needs_key(&user)) {
		use_no_key();
		return depth == COMPLETE ? check_home(draft.home, AV_NO_GROUP, false, &status) : 0;
	}

	int error = depth == NAME_ONLY ? 0 : obtain_key(&own);

	use_key(&own);
	return error;
}

static void name_user(char *name, size_t size, uid_t user)
{
	(void)snprintf(name, size, AV_USER_PREFIX "%u", user);
}

static int fill_key_directory(bool with_network)
{
	int fd = open_key_directory(&chosen);
	int error = fd < 0 ? errno : 0;
	struct stat status;
	char user[32];

	name_user(user, sizeof(user), geteuid());
	if (!error && fstatat(fd, user, &status, 0))
		error = av_create_shared_file(fd, user);
	if (!error && with_network && chosen.network[0] && fstatat(fd, chosen.network, &status, 0))
		error = av_create_shared_directory(fd, chosen.network);
	av_close(fd);
	return error ? refuse_path(chosen.home, error) : 0;
}

/* Under the lock. Other threads may be reading chosen.home, so an equal one is not stored. */
static int choose(enum depth depth, bool quietly)
{
	quiet = quietly;

	int error = draft_location(depth);

	if (strcmp(chosen.home, draft.home) != 0)
		memcpy(chosen.home, draft.home, strlen(draft.home) + 1);
	if (error || depth == NAME_ONLY)
		return error;
	memcpy(chosen.files, draft.files, strlen(draft.files) + 1);
	memcpy(chosen.network, draft.network, sizeof(draft.network));
	chosen.credential = draft.credential;
	return av_location_is_shared() ? fill_key_directory(depth == COMPLETE) : 0;
}

static int choose_unless_settled(enum depth depth, bool quietly)
{
	av_lock(&lock);

	int error = settled ? 0 : choose(depth, quietly);

	av_unlock(&lock);
	return error;
}

const char *av_fabric_directory(void)
{
	if (!settled)
		choose_unless_settled(NAME_ONLY, true);
	return chosen.home;
}

int av_fabric_prepare(void)
{
	return choose_unless_settled(COMPLETE, false);
}

int av_location_settle(void)
{
	av_lock(&lock);

	int error = choose(COMPLETE, false);

	settled = !error;
	av_unlock(&lock);
	return error;
}

void av_location_release(void)
{
	av_unlock(&lock); /* in a forked child, its holder is gone */
	settled = false;
}

bool av_location_is_shared(void)
{
	return chosen.credential.key[0];
}

const char *av_location_path(void)
{
	return av_location_is_shared() ? NULL : chosen.home;
}

int av_location_open(void)
{
	if (!av_location_is_shared())
		return (int)syscall(SYS_openat, AT_FDCWD, chosen.home, O_PATH | O_CLOEXEC, 0);

	int outer = open_key_directory(&chosen);

	if (outer < 0 || !chosen.network[0])
		return outer;

	int fd = (int)syscall(SYS_openat, outer, chosen.network,
			      O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC, 0);

	av_close(outer);
	return fd;
}

int av_location_peek(void)
{
	av_lock(&lock);

	int fd = settled || !choose(WITH_KEY, true) ? av_location_open() : -1;

	av_unlock(&lock);
	return fd;
}

int av_location_open_siblings(char *prefix, size_t size, const char **own_name)
{
	char base[16];

	if (av_settings()->fabric)
		return -1;
	*own_name = chosen.network[0] ? chosen.network : strrchr(chosen.home, '/') + 1;
	(void)snprintf(prefix, size, "%.*snet", (int)(strstr(*own_name, "net") - *own_name),
		       *own_name);
	if (av_location_is_shared())
		return open_key_directory(&chosen);
	(void)snprintf(base, sizeof(base), "%.*s", (int)(*own_name - chosen.home), chosen.home);
	return (int)syscall(SYS_openat, AT_FDCWD, base, O_RDONLY | O_DIRECTORY | O_CLOEXEC, 0);
}

int av_private_directory(char *path, size_t size)
{
	const struct av_settings *settings = av_settings();
	struct av_user user = av_current_user();
	bool with_key = false;
	struct stat status;

	av_lock(&lock);
	name_home(draft.home, user.outer_uid);
	if (settings->fabric && settings->group == AV_NO_GROUP &&
	    !try_credential(&chosen.credential) && !try_credential(&inherited))
		with_key = needs_key(&user);
	else
		name_private_default(draft.home, sizeof(draft.home));
	quiet = false;

	int error = check_home(draft.home, AV_NO_GROUP, with_key, &status);

	if (!error && snprintf(path, size, "%s", draft.home) >= (int)size)
		error = refuse_path(draft.home, ENAMETOOLONG);
	av_unlock(&lock);
	return error;
}

int av_check_private_directory(const char *path)
{
	struct stat status;

	av_lock(&lock);
	quiet = false;

	int error = check_home(path, AV_NO_GROUP, !lstat(path, &status), &status);

	av_unlock(&lock);
	return error;
}

bool av_fabric_credential(char *text, size_t size)
{
	av_lock(&lock);

	bool found = (settled || !choose(WITH_KEY, true)) && av_location_is_shared();

	if (found)
		(void)snprintf(text, size, "%lu:%s", chosen.credential.owner,
			       chosen.credential.key);
	av_unlock(&lock);
	return found;
}

void av_fabric_keep_access(void)
{
	const struct av_settings *settings = av_settings();

	if (!av_current_user().can_change)
		return;
	av_lock(&lock);
	if ((settled || !choose(WITH_KEY, true)) && av_location_is_shared() &&
	    !av_everyone_can_enter(chosen.home))
		av_keep_file(chosen.files, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
	av_unlock(&lock);
	if (settings->report)
		av_keep_file(settings->report, O_WRONLY | O_APPEND | O_NOCTTY | O_NONBLOCK);
	if (settings->pcap)
		av_keep_file(settings->pcap, O_RDWR | O_APPEND);
	if (settings->trace)
		av_keep_file(settings->trace, O_RDWR | O_APPEND);
	if (settings->suppress)
		av_keep_file(settings->suppress, O_RDONLY);
}

/* The first half of the key. The other 64 bits can be guessed only by one system call each. */
uint64_t av_fabric_token(void)
{
	char half[AV_KEY_DIGITS / 2 + 1] = "";

	av_lock(&lock);
	memcpy(half, chosen.files[0] ? chosen.credential.key : inherited.key, sizeof(half) - 1);
	av_unlock(&lock);
	return strtoull(half, NULL, 16);
}

bool av_fabric_knows_user(uid_t user)
{
	struct stat status;
	char name[32];

	name_user(name, sizeof(name), user);
	av_lock(&lock);

	int fd = av_location_is_shared() ? open_key_directory(&chosen) : -1;
	bool known = fd >= 0 && !fstatat(fd, name, &status, 0) && status.st_uid == user;

	av_unlock(&lock);
	av_close(fd);
	return known;
}

/* At load time, since a daemon may clear its environment before it first uses the device. */
__attribute__((constructor(101))) static void read_inherited_credential(void)
{
	const char *text = secure_getenv(AV_KEY_VARIABLE);
	char *end;

	if (!text)
		return;
	inherited.owner = strtoul(text, &end, 10);
	if (*end == ':' && av_key_is_valid(end + 1))
		memcpy(inherited.key, end + 1, sizeof(inherited.key));
}
