#include "os/cluster.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/descriptor.h"
#include "os/settings.h"

static struct av_cluster cluster;

/* With raw calls, because our own open may be the caller. */
static void read_place(void)
{
	int saved = errno;
	int fd = (int)syscall(SYS_openat, AT_FDCWD, AV_CLUSTER_PLACE, O_RDONLY | O_CLOEXEC, 0);
	char text[32] = "", *rest = text;

	if (fd >= 0)
		syscall(SYS_read, fd, text, sizeof(text) - 1);
	av_close(fd);

	unsigned long host = strtoul(rest, &rest, 10);
	unsigned long hosts = strtoul(rest, &rest, 10);
	unsigned long devices = strtoul(rest, &rest, 10);

	if (host < hosts && hosts <= AV_MAX_HOSTS && devices && devices <= AV_MAX_DEVICES)
		cluster = (struct av_cluster){host, hosts, devices};
	errno = saved;
}

const struct av_cluster *av_cluster(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_place);
	return &cluster;
}
