/* Which network namespace this process is in. */
#pragma once

#include <sys/stat.h>

/* The same number for all processes of one namespace, or 0 if the system cannot tell. */
static inline unsigned long av_network_namespace(void)
{
	struct stat first, second;
	const char *path = "/proc/self/ns/net";

	/* Once the main thread has ended, /proc/self has no namespaces. */
	if (stat(path, &first) && stat(path = "/proc/thread-self/ns/net", &first))
		return 0;
	/* gVisor makes up a new inode each time. */
	return !stat(path, &second) && second.st_ino == first.st_ino ? first.st_ino : 0;
}
