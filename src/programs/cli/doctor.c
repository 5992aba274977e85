/* `anyverbs doctor`: what this machine allows, what that costs, and how to mend it. */
#include <dlfcn.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "memory/machine.h"
#include "os/settings.h"
#include "programs/cli/command.h"
#include "programs/cli/libraries.h"
#include "programs/cli/self_test.h"
#include "programs/cli/view.h"

#define FEW_DESCRIPTORS 1024

enum verdict {
	FINE,
	LIMITED,
	BROKEN
};

static bool anything_broken;

static void tell(enum verdict verdict, const char *topic, const char *finding)
{
	static const char *const words[] = {"ok", "limited", "broken"};
	static const enum av_colour colours[] = {AV_GREEN, AV_YELLOW, AV_RED};
	AV_TEXT(text, PATH_MAX);

	av_text_add_plain(&text, finding, strlen(finding));
	av_print_in(colours[verdict], "%-8s", words[verdict]);
	printf(" %-18s %s\n", topic, text.data);
	anything_broken |= verdict == BROKEN;
}

static void advise(enum verdict verdict, const char *topic, const char *finding, const char *cost,
		   const char *fix)
{
	AV_TEXT(text, 1024);

	tell(verdict, topic, finding);
	av_text_add_field(&text, "cost", cost, 80);
	av_text_add_field(&text, "fix", fix, 80);
	fputs(text.data, stdout);
}

static void check_mapping(const struct av_machine *ways)
{
	if (ways->no_mapping)
		advise(LIMITED, "mapped memory", ways->no_mapping,
		       "every transfer takes a system call or a thread switch; see the self-test.",
		       "use a newer system, and mount /proc.");
	else if (ways->no_adoption)
		advise(LIMITED, "mapped memory", ways->no_adoption,
		       "only shared mappings are mapped; the heap is reached by attach or copy.",
		       "lift that limit, or register shared memory.");
	else
		tell(FINE, "mapped memory", "peers can map registered pages");

	if (ways->no_adoption_with_threads)
		advise(LIMITED, "with threads", ways->no_adoption_with_threads,
		       "private memory that is registered while a program has several threads is reached by attach or copy.",
		       "allow ptrace, register before starting threads, or register shared memory.");
	else
		tell(FINE, "with threads", "they can be held while pages move");

	if (ways->no_adoption_with_pinners)
		advise(LIMITED, "with io_uring", ways->no_adoption_with_pinners,
		       "private memory of a program that uses io_uring or AIO is reached by attach or copy.",
		       "allow userfaultfd (Docker: --security-opt seccomp=unconfined), register before the ring is made, or register shared memory.");
	else
		tell(FINE, "with io_uring", "the kernel can tell which pages are pinned");
}

static void check_ways(const struct av_machine *ways)
{
	check_mapping(ways);
	if (ways->no_attach)
		advise(LIMITED, "attach", ways->no_attach,
		       "memory that cannot be mapped, such as a stack, is copied by the target's thread; see the self-test.",
		       ways->attach_on_request
			       ? "run with --memory attach, which lets your other processes trace the program; or register memory from the heap."
			       : "allow process_vm_writev and ptrace (Docker: --cap-add SYS_PTRACE), or register memory from the heap.");
	else
		tell(FINE, "attach", "process_vm_writev reaches the rest");

	if (ways->indexed_maps)
		tell(FINE, "registration", "the kernel can look up one mapping");
	else
		advise(LIMITED, "registration", "the kernel lists all mappings for each look-up",
		       "ibv_reg_mr slows down in programs with thousands of mappings.",
		       "use Linux 6.11 or later.");
}

static void check_resources(void)
{
	struct rlimit files = {0}, space = {0};
	cpu_set_t set;
	int cpus = sched_getaffinity(0, sizeof(set), &set) ? CPU_SETSIZE : CPU_COUNT(&set);

	if (cpus > 1)
		tell(FINE, "processors", av_cell("%d", cpus).text);
	else
		advise(LIMITED, "processors", "1",
		       "two programs that poll take turns, so each exchange waits for a time slice.",
		       "give each polling process a core, or wait on completion channels.");

	getrlimit(RLIMIT_NOFILE, &files);
	if (files.rlim_cur >= FEW_DESCRIPTORS)
		tell(FINE, "descriptors", av_cell("%llu", (unsigned long long)files.rlim_cur).text);
	else
		advise(LIMITED, "descriptors",
		       av_cell("%llu", (unsigned long long)files.rlim_cur).text,
		       "each peer process takes a few, so large jobs run out.",
		       "raise `ulimit -n`.");

	getrlimit(RLIMIT_AS, &space);
	if (space.rlim_cur != RLIM_INFINITY)
		advise(LIMITED, "address space", av_size_cell(space.rlim_cur).text,
		       "a process reserves 4 GiB of addresses for itself and for each peer, and fails without them.",
		       "use `ulimit -v unlimited`.");

	if (dlopen("libdw.so.1", RTLD_LAZY))
		tell(FINE, "source lines", "libdw is installed");
	else
		advise(LIMITED, "source lines", "libdw is not installed",
		       "explanations give offsets in place of files and lines.",
		       "install libdw1 (Debian, Ubuntu) or elfutils-libs (Fedora).");
}

static void self_test(const char *library, const char *memory)
{
	struct av_self_test test = av_run_self_test(library, memory);
	struct av_cell topic = av_cell("self-test, %s", memory);

	if (*test.failure)
		tell(BROKEN, topic.text, test.failure);
	else
		tell(FINE, topic.text,
		     av_cell("WRITE of 8 B in %.2f us, of 64 KiB at %.1f GB/s", test.small_write_us,
			     test.large_write_gb_per_s)
			     .text);
}

static int doctor(int argc, char **argv)
{
	static const struct option options[] = {
		{"fabric", required_argument, NULL, 'f'},
		{"group", required_argument, NULL, 'g'},
		{0},
	};
	char directory[PATH_MAX] = "", library[PATH_MAX + NAME_MAX];

	for (int option; (option = av_next_option(argc, argv, options)) != -1;)
		setenv(option == 'f' ? "ANYVERBS_FABRIC" : "ANYVERBS_GROUP", optarg, 1);
	if (optind < argc)
		return av_usage_error("unexpected argument \"%s\"", argv[optind]);
	if (av_settings()->invalid)
		return AV_EXIT_USAGE;
	av_find_libraries(directory);
	snprintf(library, sizeof(library), "%s/libibverbs.so.1", directory);
	if (access(library, R_OK))
		advise(BROKEN, "libraries", library,
		       "it cannot be read, so no program can have the device.",
		       "install anyverbs again.");
	else
		tell(FINE, "libraries", directory);
	if (av_fabric_prepare())
		advise(BROKEN, "fabric", av_fabric_directory(), "processes cannot find each other.",
		       "name a directory of your own, of mode 700, with --fabric.");
	else
		tell(FINE, "fabric", av_fabric_directory());

	struct av_machine ways = av_probe_machine();

	check_ways(&ways);
	check_resources();
	if (anything_broken)
		return EXIT_FAILURE;
	if (!ways.no_mapping && !ways.no_adoption)
		self_test(library, "mapped");
	if (!ways.no_attach || ways.attach_on_request)
		self_test(library, "attach");
	self_test(library, "copy");
	return anything_broken;
}

AV_COMMAND(
	doctor, .arguments = "[OPTION]...", .summary = "check this machine, and test the device",
	.help = "Says which ways to a peer's memory this machine allows, what each limit costs,\n"
		"and how to lift it. Then two processes exchange a WRITE, an atomic, a READ and a\n"
		"SEND through each way that is open, and the WRITEs are timed.\n"
		"\n"
		"Options:\n"
		"  --fabric DIR   test in that fabric\n"
		"  --group GROUP  test in the fabric of that group\n"
		"\n"
		"The exit status is 0 if the device works, however slowly, and 1 if it does not.\n",
	.main = doctor);
