/* Small steps that the parts of the cluster share. */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/descriptor.h"
#include "os/say.h"
#include "programs/cli/cluster/cluster.h"

void av_must(bool done, const char *format, ...)
{
	int error = errno;
	char step[256];
	va_list arguments;

	if (done)
		return;
	va_start(arguments, format);
	vsnprintf(step, sizeof(step), format, arguments);
	va_end(arguments);
	av_say(AV_ERROR, "the cluster cannot %s: %s", step, strerror(error));
	_exit(AV_EXIT_CANNOT_START);
}

/* ENOSPC is a limit on namespaces, and EINVAL or ENOSYS a kernel or a sandbox without them. */
void av_must_be_allowed(bool done, const char *step)
{
	if (done || (errno != EPERM && errno != EACCES && errno != ENOSPC && errno != EINVAL &&
		     errno != ENOSYS)) {
		av_must(done, "%s", step);
		return;
	}
	av_say(AV_ERROR,
	       "a cluster needs user namespaces, and this system refuses to %s (%m). In Docker, add "
	       "`--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
	       "--security-opt systempaths=unconfined`. On Ubuntu, run `sudo sysctl "
	       "kernel.apparmor_restrict_unprivileged_userns=0`. Elsewhere, raise "
	       "user.max_user_namespaces and its neighbours, or run as root.",
	       step);
	_exit(AV_EXIT_CANNOT_START);
}

bool av_write_text(const char *path, const char *format, ...)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
	va_list arguments;

	if (fd < 0)
		return false;
	va_start(arguments, format);

	bool written = vdprintf(fd, format, arguments) >= 0;

	va_end(arguments);
	av_close(fd);
	return written;
}

const char *av_user_shell(void)
{
	const char *shell = getenv("SHELL");
	bool refuses = !shell || !strcmp(basename(shell), "nologin") ||
		       !strcmp(basename(shell), "false") || access(shell, X_OK);

	return refuses ? "/bin/sh" : shell;
}
