/* The calls of libc by which a process drops root. It keeps its fabric and its output files. */
#include <errno.h>
#include <unistd.h>

#include "ipc/fabric.h"
#include "preload/interpose.h"

#define UNCHANGED ((uid_t)-1)

static void before_becoming(uid_t user)
{
	int saved_errno = errno;

	if (user && user != UNCHANGED && !geteuid())
		av_fabric_keep_access();
	errno = saved_errno;
}

/* `effective` is the parameter that decides which files the process may open. */
#define CHANGES_USER(name, parameters, ...)           \
	AV_INTERPOSE(int, name, AV_UNWRAP parameters) \
	{                                             \
		before_becoming(effective);           \
		return AV_NEXT(name)(__VA_ARGS__);    \
	}

/* clang-format off */
CHANGES_USER(setuid, (uid_t effective), effective)
CHANGES_USER(seteuid, (uid_t effective), effective)
CHANGES_USER(setfsuid, (uid_t effective), effective)
CHANGES_USER(setreuid, (uid_t real, uid_t effective), real, effective)
CHANGES_USER(setresuid, (uid_t real, uid_t effective, uid_t saved), real, effective, saved)
/* clang-format on */

/* A forked child of a threaded program may call these, and dlsym is not safe there. */
__attribute__((constructor)) static void find_credential_calls(void)
{
	(void)AV_NEXT(setuid);
	(void)AV_NEXT(seteuid);
	(void)AV_NEXT(setfsuid);
	(void)AV_NEXT(setreuid);
	(void)AV_NEXT(setresuid);
}
