/* `anyverbs cluster`: the options, and the launcher, which stays outside and waits for init. */
#include "programs/cli/cluster/cluster.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ipc/fabric.h"
#include "programs/cli/child.h"
#include "programs/cli/command.h"
#include "programs/cli/environment.h"

#define DEFAULT_HOSTS 2
#define MOST_PORTS 1024

struct options {
	const char *hosts;
	bool wire, summary, require_traffic;
};

/* The cluster decides these itself, so their variables are ignored and their options refused. */
static const struct {
	const char *variable, *refusal;
} own_settings[] = {
	{"ANYVERBS_FABRIC", "--fabric does not apply, since a cluster has a fabric of its own"},
	{"ANYVERBS_GROUP", "--group does not apply, since a cluster has a fabric of its own"},
	{"ANYVERBS_NET", "--net does not apply; for RoCEv2 between the hosts, say --wire"},
	{"ANYVERBS_ALLOW",
	 "--allow does not apply, since no packet from outside reaches a cluster"},
};

/* 0 unless it is a number from 1 to most. */
static unsigned count_in(const char *text, unsigned most)
{
	char *end;
	unsigned long number = strtoul(text, &end, 10);

	return *text >= '0' && *text <= '9' && !*end && number <= most ? (unsigned)number : 0;
}

static void set_list(const char *variable, const char *prefix, unsigned count)
{
	char list[AV_MAX_HOSTS * 8], *end = list;

	for (unsigned i = 0; i < count; i++)
		end += sprintf(end, "%s%s%u", i ? "," : "", prefix, i);
	setenv(variable, list, 1);
}

static void set_variables(const struct av_cluster_plan *plan, bool wire)
{
	const char *path = getenv("PATH");
	char *longer;

	unsetenv(AV_KEY_VARIABLE);
	setenv("ANYVERBS_FABRIC", AV_CLUSTER_FABRIC, 1);
	setenv("ANYVERBS_HOSTFILE", AV_CLUSTER_HOSTFILE, 1);
	set_list("ANYVERBS_HOSTS", "host", plan->hosts);
	if (wire)
		set_list("ANYVERBS_NET", "eth", plan->devices);
	av_must(asprintf(&longer, AV_CLUSTER_PROGRAMS ":%s", path ?: "/usr/bin:/bin") >= 0,
		"set PATH");
	setenv("PATH", longer, 1);
	free(longer);
	/* The hosts share the machine's CPUs, and Open MPI would bind each host's rank to the
	 * first. */
	setenv("OMPI_MCA_hwloc_base_binding_policy", "none", 0);
	setenv("PRTE_MCA_hwloc_default_binding_policy", "none", 0);
	setenv("PDSH_RCMD_TYPE", "ssh", 0);
}

/* Returns 0 or an exit status. */
static int check_options(const struct options *options, struct av_cluster_plan *plan)
{
	const char *devices = getenv("ANYVERBS_DEVICES"), *link = getenv("ANYVERBS_LINK");

	if (!access(AV_CLUSTER_PLACE, F_OK))
		return av_usage_error("this is already inside a cluster");
	for (size_t i = 0; i < AV_COUNT(own_settings); i++)
		if (getenv(own_settings[i].variable))
			return av_usage_error("%s", own_settings[i].refusal);
	plan->hosts = options->hosts ? count_in(options->hosts, AV_MAX_HOSTS) : DEFAULT_HOSTS;
	if (!plan->hosts)
		return av_usage_error("--hosts must be from 1 to %d, not \"%s\"", AV_MAX_HOSTS,
				      options->hosts);
	plan->devices = devices && *devices ? count_in(devices, AV_MAX_DEVICES) : 1;
	if (!plan->devices)
		return av_usage_error("--devices must be from 1 to %d, not \"%s\"", AV_MAX_DEVICES,
				      devices);
	if (plan->hosts * plan->devices > MOST_PORTS)
		return av_usage_error(
			"%u hosts with %u devices each are more than %d devices in all",
			plan->hosts, plan->devices, MOST_PORTS);
	if (options->wire && link && !strcmp(link, "infiniband"))
		return av_usage_error("--wire speaks RoCEv2, so --link cannot be infiniband");
	return 0;
}

/* The command goes through `anyverbs run`, which does the rest of what the options ask. */
static char **command_line(const struct options *options, char **operands, size_t count)
{
	char **words = calloc(count + 7, sizeof(*words)), **end = words;

	av_must(words, "start");
	*end++ = AV_CLUSTER_PROGRAMS "/anyverbs";
	*end++ = "run";
	if (options->summary)
		*end++ = "--summary";
	if (options->require_traffic)
		*end++ = "--require-traffic";
	*end++ = "--";
	*end = (char *)av_user_shell();
	memcpy((void *)end, (void *)operands, count * sizeof(*words));
	return words;
}

/* Root needs no user namespace, and in one would lose the right to become other users. */
static void unshare_processes(void)
{
	uid_t user = geteuid();
	gid_t group = getegid();

	if (!user && !unshare(CLONE_NEWPID))
		return;
	av_must_be_allowed(!unshare(CLONE_NEWUSER | CLONE_NEWPID), "make one");
	av_must_be_allowed(av_write_text("/proc/self/setgroups", "deny") &&
				   av_write_text("/proc/self/uid_map", "%u %u 1", user, user) &&
				   av_write_text("/proc/self/gid_map", "%u %u 1", group, group),
			   "map the user into one");
}

static int launch(struct av_cluster_plan *plan)
{
	int *reported =
		mmap(NULL, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	bool foreground = tcgetpgrp(STDIN_FILENO) == getpgrp();
	sigset_t signals, all;
	int alive[2];

	av_must(reported != MAP_FAILED && !pipe2(alive, O_CLOEXEC), "start");
	*reported = -1;
	plan->interactive &= foreground;
	unshare_processes();
	av_block_forwarded_signals(&signals, &plan->blocked);
	plan->on_child = signal(SIGCHLD, SIG_DFL);

	pid_t init = fork();

	av_must(init >= 0, "start");
	if (!init) {
		/* The pipe shows a launcher that died before this call. */
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		close(alive[1]);
		*reported = av_run_cluster(plan, alive[0]);
		_exit(EXIT_SUCCESS);
	}

	int status = av_wait_and_forward(init, &signals);

	/* A shell inside cannot name our process group, so it cannot give the terminal back. */
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	if (foreground && kill(-tcgetpgrp(STDIN_FILENO), 0))
		tcsetpgrp(STDIN_FILENO, getpgrp());
	if (*reported >= 0)
		status = *reported;
	return WIFSIGNALED(status) ? av_die_by(WTERMSIG(status)) : WEXITSTATUS(status);
}

static int cluster(int argc, char **argv)
{
	static struct av_cluster_plan plan;
	struct options options = {0};
	const struct av_flags flags = {.flags = {{"wire", &options.wire},
						 {"summary", &options.summary},
						 {"require-traffic", &options.require_traffic}},
				       .values = {{"hosts", &options.hosts}}};

	for (size_t i = 0; i < AV_COUNT(own_settings); i++)
		unsetenv(own_settings[i].variable);
	av_read_options_and_flags(argc, argv, &flags);

	int refusal = check_options(&options, &plan);

	if (refusal)
		return refusal;
	set_variables(&plan, options.wire);
	if (av_settings()->invalid)
		return AV_EXIT_USAGE;
	plan.command = command_line(&options, argv + optind, (size_t)(argc - optind));
	plan.interactive = optind == argc;
	plan.directory = getcwd(NULL, 0);
	plan.umask = umask(022);
	getrlimit(RLIMIT_NOFILE, &plan.files);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){plan.files.rlim_max, plan.files.rlim_max});
	return launch(&plan);
}

AV_COMMAND(
	cluster, .arguments = "[OPTION]... [--] [COMMAND [ARGUMENT]...]",
	.summary = "run a command on the first of several simulated hosts",
	.help = "Makes hosts host0 and up, and runs COMMAND, or a shell, on host0. The cluster\n"
		"ends with it. Each host has its own name, IP addresses, /dev/shm and devices,\n"
		"and all have your files. `ssh HOST COMMAND` reaches the others, so mpirun works\n"
		"as it is. ANYVERBS_HOSTS lists the names with commas, and ANYVERBS_HOSTFILE\n"
		"names a file of them. It needs no root, and nothing reaches the outside network.\n"
		"\n"
		"Options:\n"
		"  --hosts N               N hosts; default 2, up to 256\n"
		"  --devices N             N devices on each host; default 1, up to 16\n"
		"  --wire                  RDMA between hosts is RoCEv2 on a private bridge,\n"
		"                          and not shared memory\n"
		"  --link infiniband|roce  the link layer of the ports\n"
		"  --as anyverbs|mlx5      the identity of the devices; mlx5 is a ConnectX\n"
		"\n"
		"The other options of `anyverbs run` apply to every host, but for --net, --allow,\n"
		"--fabric and --group. The exit status is as for `anyverbs run`, or 125 if the\n"
		"cluster cannot be made.\n",
	.main = cluster);
