/*
 * Root's programs may become other users. So the file is open to whoever knows its name, which only
 * our descendants do.
 */
#include "programs/cli/run_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/say.h"
#include "os/user.h"
#include "os/util.h"
#include "topology/hosts.h"

static int create_in(const char *parent, struct av_run_file *file, bool for_others, size_t size)
{
	snprintf(file->path, PATH_MAX - NAME_MAX, "%s/anyverbs-run-XXXXXX", parent);
	if (!mkdtemp(file->path))
		return errno;
	chmod(file->path, for_others ? 0711 : 0700);

	int error = av_random_name(file->path + strlen(file->path), NAME_MAX, "/");

	if (error) {
		rmdir(file->path);
		return error;
	}
	file->fd = open(file->path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	error = file->fd < 0 || fchmod(file->fd, 0666) ? errno : 0;
	/* To reserve the space turns a full file system into an error here, not a SIGBUS later. */
	if (!error && size)
		error = posix_fallocate(file->fd, 0, (off_t)size);
	if (error)
		av_run_file_remove(file);
	return error;
}

bool av_run_file_create(struct av_run_file *file, const char *option, size_t size)
{
	/* Other users may be unable to enter root's TMPDIR, so for them it comes last. */
	const char *parents[] = {getenv("TMPDIR"), "/tmp", "/dev/shm", getenv("TMPDIR")};
	bool for_others = av_current_user().can_change;
	int error = ENOENT;

	/* There it vanishes with the cluster, even after SIGKILL. */
	if (av_in_cluster())
		error = create_in(AV_CLUSTER_DIRECTORY, file, for_others, size);
	for (size_t i = for_others; error && i < AV_COUNT(parents); i++)
		if (parents[i] && *parents[i] == '/')
			error = create_in(parents[i], file, for_others, size);
	if (error) {
		file->path[0] = '\0';
		av_say(AV_ERROR, "%s needs a writable TMPDIR: %s", option, strerror(error));
	}
	return !error;
}

void av_run_file_remove(struct av_run_file *file)
{
	char *slash = strrchr(file->path, '/');

	if (!slash)
		return;
	if (file->fd >= 0)
		close(file->fd);
	unlink(file->path);
	*slash = '\0';
	rmdir(file->path);
	file->path[0] = '\0';
}
