/*
 * Making and reading the key, and making files for other users. Other members can write to these
 * directories, so modes are set through descriptors and no link is followed.
 */
#include "ipc/key.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ipc/directory.h"
#include "os/descriptor.h"
#include "os/user.h"

#define NAME_SIZE 64

bool av_key_is_valid(const char *text)
{
	return strspn(text, "0123456789abcdef") == AV_KEY_DIGITS && !text[AV_KEY_DIGITS];
}

static int open_at(int directory, const char *name, int flags)
{
	return (int)syscall(SYS_openat, directory, name,
			    flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
}

static int set_access(int fd, mode_t mode, gid_t group)
{
	return (group != AV_NO_GROUP && fchown(fd, (uid_t)-1, group)) || fchmod(fd, mode) ? errno
											  : 0;
}

/*
 * Some file systems lack RENAME_NOREPLACE, and others lack hard links. EEXIST if the name is taken.
 */
static int publish(int directory, const char *draft, const char *name, bool is_directory)
{
	if (!renameat2(directory, draft, directory, name, RENAME_NOREPLACE))
		return 0;
	if (errno == EEXIST)
		return EEXIST;
	/* This replaces at most an empty directory, whose user then tries again. */
	if (is_directory ? !renameat(directory, draft, directory, name)
			 : !linkat(directory, draft, directory, name, 0))
		return 0;
	return errno == ENOTEMPTY ? EEXIST : errno;
}

static int create_file(int directory, const char *name, const char *text, mode_t mode, gid_t group)
{
	char draft[NAME_SIZE];
	int error = av_random_name(draft, sizeof(draft), AV_DRAFT_PREFIX);

	if (error)
		return error;

	int fd = open_at(directory, draft, O_WRONLY | O_CREAT | O_EXCL);

	if (fd < 0)
		return errno;
	error = syscall(SYS_write, fd, text, strlen(text)) < 0 ? errno
							       : set_access(fd, mode, group);
	av_close(fd);
	if (!error)
		error = publish(directory, draft, name, false);
	unlinkat(directory, draft, 0);
	return error;
}

int av_create_shared_file(int directory, const char *name)
{
	int error = create_file(directory, name, "", 0666, AV_NO_GROUP);

	return error == EEXIST ? 0 : error;
}

int av_create_shared_directory(int directory, const char *name)
{
	char draft[NAME_SIZE];
	int error = av_random_name(draft, sizeof(draft), AV_DRAFT_PREFIX);

	if (error || mkdirat(directory, draft, 0700))
		return error ? error : errno;

	int fd = open_at(directory, draft, O_RDONLY | O_DIRECTORY);

	error = fd < 0 ? errno : set_access(fd, 0777, AV_NO_GROUP);
	av_close(fd);
	if (!error)
		error = publish(directory, draft, name, true);
	if (error)
		unlinkat(directory, draft, AT_REMOVEDIR);
	return error == EEXIST ? 0 : error;
}

int av_key_read(int home, struct av_key_file *file)
{
	int fd = open_at(home, AV_KEY_FILE, O_RDONLY);
	struct stat status = {0};

	if (fd < 0)
		return errno;
	memset(file->key, 0, sizeof(file->key));

	bool sound = !syscall(SYS_fstat, fd, &status) && S_ISREG(status.st_mode) &&
		     !(status.st_mode & 027) &&
		     syscall(SYS_read, fd, file->key, AV_KEY_DIGITS) > 0 &&
		     av_key_is_valid(file->key);

	av_close(fd);
	file->owner = status.st_uid;
	file->readers = status.st_mode & S_IRGRP ? status.st_gid : AV_NO_GROUP;
	return sound ? 0 : EPROTO;
}

/* The directory comes first, so that whoever can read the key finds it. */
int av_key_create(int home, gid_t readers)
{
	char name[NAME_SIZE];
	int error = av_random_name(name, sizeof(name), AV_SHARED_PREFIX);

	if (!error)
		error = av_create_shared_directory(home, name);
	if (error)
		return error;
	error = create_file(home, AV_KEY_FILE, name + strlen(AV_SHARED_PREFIX),
			    readers == AV_NO_GROUP ? 0600 : 0640, readers);
	if (error)
		unlinkat(home, name, AT_REMOVEDIR);
	return error == EEXIST ? 0 : error;
}

int av_key_share(int home, gid_t readers)
{
	int fd = open_at(home, AV_KEY_FILE, O_RDONLY);
	int error = fd < 0 ? errno : set_access(fd, 0640, readers);

	av_close(fd);
	return error;
}
