/* The namespaces of each host. Init enters new ones to fill them, and returns to the switch's. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/clock.h"
#include "programs/cli/cluster/cluster.h"

#define ALL_KINDS (CLONE_NEWNET | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWNS)
/* A process in the middle of slow I/O dies only when that ends. */
#define KILL_TIMEOUT (10 * AV_SECOND)

static const char *const kinds[] = {"net", "uts", "ipc", "mnt"};

struct namespaces {
	bool open;
	int fds[AV_COUNT(kinds)];
};

static struct namespaces hosts[AV_MAX_HOSTS], home;

static void make_namespaces(struct namespaces *made)
{
	char path[32];

	av_must_be_allowed(!unshare(ALL_KINDS), "make a host's namespaces");
	for (size_t i = 0; i < AV_COUNT(kinds); i++) {
		snprintf(path, sizeof(path), "/proc/self/ns/%s", kinds[i]);
		made->fds[i] = open(path, O_RDONLY | O_CLOEXEC);
		av_must(made->fds[i] >= 0, "keep four descriptors for each host (see ulimit -Hn)");
	}
	made->open = true;
}

static bool enter(const struct namespaces *namespaces)
{
	for (size_t i = 0; i < AV_COUNT(kinds); i++)
		if (setns(namespaces->fds[i], 0))
			return false;
	return true;
}

void av_hosts_start(const struct av_cluster_plan *plan)
{
	make_namespaces(&home);
	av_mount_cluster(plan);
}

void av_host_boot(unsigned host)
{
	struct av_name_text name = av_host_name(host);

	make_namespaces(&hosts[host]);
	av_must(!sethostname(name.text, strlen(name.text)), "name %s", name.text);
	av_network_add_host(host, hosts[host].fds[0]);
	av_mount_host(host);
	av_must(enter(&home), "leave %s", name.text);
}

bool av_host_is_running(unsigned host)
{
	return hosts[host].open;
}

bool av_host_enter(unsigned host)
{
	return enter(&hosts[host]);
}

/* A program may have made some namespaces of its own, so any one of the host's will do. */
static bool is_on(const struct namespaces *host, const char *task)
{
	struct stat ours, theirs;
	char path[96];

	for (size_t i = 0; i < AV_COUNT(kinds); i++) {
		snprintf(path, sizeof(path), "%s/ns/%s", task, kinds[i]);
		if (!stat(path, &theirs) && !fstat(host->fds[i], &ours) &&
		    theirs.st_ino == ours.st_ino)
			return true;
	}
	return false;
}

/* By threads, since a process whose first thread has ended shows no namespaces. */
static bool signal_all(const struct namespaces *host, int number)
{
	glob_t tasks = {0};
	bool found = false;

	glob("/proc/[0-9]*/task/[0-9]*", GLOB_NOSORT, NULL, &tasks);
	for (size_t i = 0; i < tasks.gl_pathc; i++) {
		if (!is_on(host, tasks.gl_pathv[i]))
			continue;
		kill((pid_t)strtol(tasks.gl_pathv[i] + strlen("/proc/"), NULL, 10), number);
		found = true;
	}
	globfree(&tasks);
	return found;
}

/* All are stopped first, so that none can act on the death of another. */
void av_host_crash(unsigned host)
{
	uint64_t deadline = av_now() + KILL_TIMEOUT;

	signal_all(&hosts[host], SIGSTOP);
	while (signal_all(&hosts[host], SIGKILL) && av_now() < deadline)
		usleep(1000);
	for (size_t i = 0; i < AV_COUNT(kinds); i++)
		close(hosts[host].fds[i]);
	hosts[host].open = false;
}
