/*
 * The inside of `anyverbs cluster`. One process, the init of a PID namespace, builds the hosts and
 * starts their programs. A host is no process, only four namespaces that init keeps open. When init
 * ends, the kernel kills everything in the cluster and frees the namespaces and their files.
 */
#pragma once

#include <net/if.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/resource.h>
#include <sys/types.h>

#include "topology/hosts.h"

#define AV_EXIT_CANNOT_START 125

#define AV_CLUSTER_PROGRAMS AV_CLUSTER_DIRECTORY "/bin"
#define AV_CLUSTER_HOSTFILE AV_CLUSTER_DIRECTORY "/hostfile"
#define AV_CLUSTER_FABRIC AV_CLUSTER_DIRECTORY "/fabric"

struct av_cluster_plan {
	unsigned hosts, devices;
	char **command;   /* for host0 */
	bool interactive; /* it is a shell that should have the terminal */
	/* What the user's programs inherit, since init changes these for itself. */
	char *directory;
	sigset_t blocked;
	sighandler_t on_child;
	struct rlimit files;
	mode_t umask;
};

/* setup.c. A step that fails ends the cluster, after one line on stderr that uses errno. */
void av_must(bool done, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* For a step that the system may forbid. The line then says how to allow it. */
void av_must_be_allowed(bool done, const char *step);
/* Writes to a file, which is made if need be. False with errno. */
bool av_write_text(const char *path, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* The user's shell, if it is one that runs commands. */
const char *av_user_shell(void);

/* init.c. Returns the wait status of the command, or -1 once the launcher's pipe has closed. */
int av_run_cluster(const struct av_cluster_plan *plan, int launcher_fd);

/* hosts.c */
void av_hosts_start(const struct av_cluster_plan *plan);
void av_host_boot(unsigned host);
void av_host_crash(unsigned host);
bool av_host_is_running(unsigned host);
/* In a child of init. False with errno. */
bool av_host_enter(unsigned host);

/* mounts.c: what all hosts share, and then in a host's new namespaces what is its own. */
void av_mount_cluster(const struct av_cluster_plan *plan);
void av_mount_names(void);
void av_mount_host(unsigned host);

/* network.c. The first is called in the switch's network namespace, the second in the host's. */
void av_network_start(void);
void av_network_add_host(unsigned host, int namespace_fd);
/* Plugs the host's interfaces into the switch, or leaves them with a carrier but no switch. */
void av_network_connect(unsigned host, bool connected);

/* counters.c: keeps the mounted counters current for programs that bypass libc. */
_Noreturn void av_follow_counters(void);

/* ssh.c */
int av_ssh(int argc, char **argv);
