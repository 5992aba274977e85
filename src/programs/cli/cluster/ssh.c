/*
 * The cluster's ssh, which is this program under that name. It takes OpenSSH's options, and ignores
 * those about keys and connections. The command gets our own stdin, stdout and stderr.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/say.h"
#include "programs/cli/cluster/cluster.h"
#include "programs/cli/cluster/control.h"
#include "programs/cli/cluster/terminal.h"
#include "wire/gid.h"

#define EXIT_ERROR 255
#define IGNORED "1246AaCgKkMPqvXxYyB:b:c:E:e:F:I:i:J:l:m:o:p:S:"
#define REFUSED "GND:L:O:Q:R:W:w:"
#define FAIL(...) (av_say(AV_ERROR, "ssh: " __VA_ARGS__), exit(EXIT_ERROR))

struct options {
	const char *destination;
	char **words;
	int terminal; /* the number of -t, or -1 after -T */
	bool no_input, background, subsystem;
};

static void take_option(int letter, struct options *options)
{
	options->no_input |= letter == 'n' || letter == 'f';
	options->background |= letter == 'f';
	options->subsystem |= letter == 's';
	if (letter == 't' || letter == 'T')
		options->terminal = letter == 'T' ? -1 : AV_MAX(options->terminal, 0) + 1;
	if (letter == 'V') {
		fputs("anyverbs " AV_VERSION " (the cluster's stand-in for OpenSSH)\n", stderr);
		exit(EXIT_SUCCESS);
	}
	if (letter == '?' || letter == ':')
		FAIL("-%c %s", optopt, letter == '?' ? "is no option" : "needs a value");
	if (strchr(REFUSED, letter))
		FAIL("the cluster's ssh only runs commands, and has no -%c", letter);
}

/* Options may also follow the destination. */
static struct options read_options(int argc, char **argv)
{
	struct options options = {0};

	for (bool ended = false; !ended;) {
		for (int letter; (letter = getopt(argc, argv, "+:fnstTV" IGNORED REFUSED)) != -1;)
			take_option(letter, &options);
		ended = options.destination || !strcmp(argv[optind - 1], "--");
		if (!options.destination && optind >= argc)
			FAIL("usage: ssh [OPTION]... HOST [COMMAND [ARGUMENT]...]");
		if (options.destination)
			break;
		options.destination = argv[optind];
		/* getopt starts afresh, with the destination as the program's name. */
		argc -= optind;
		argv += optind;
		optind = ended;
	}
	options.words = argv + optind;
	return options;
}

static unsigned find_host(const char *destination)
{
	const char *name = strrchr(destination, '@') ? strrchr(destination, '@') + 1 : destination;
	struct addrinfo *found;
	union ibv_gid address = {0};

	if (!getaddrinfo(name, NULL, NULL, &found)) {
		av_gid_from_address(found->ai_addr, &address);
		freeaddrinfo(found);
	}
	if (av_gid_is_loopback(&address))
		return av_own_host();

	/* By the address alone, since the devices depend on variables that we may not have. */
	uint32_t ipv4;

	memcpy(&ipv4, address.raw + AV_GID_IPV4_OFFSET, sizeof(ipv4));

	unsigned host = (ntohl(ipv4) & 0xffff) - 1, device = ntohl(ipv4) >> 16 & 0xff;

	if (host >= av_host_count() || device >= av_cluster()->devices ||
	    ipv4 != htonl(av_cluster_address(host, device)))
		FAIL("there is no host \"%s\"; this cluster has host0 to host%u", name,
		     av_host_count() - 1);
	return host;
}

/* scp asks for this one. */
static const char *find_subsystem(const char *name)
{
	static const char *const places[] = {"/usr/lib/openssh/sftp-server",
					     "/usr/libexec/openssh/sftp-server",
					     "/usr/lib/ssh/sftp-server"};

	for (size_t i = 0; name && !strcmp(name, "sftp") && i < AV_COUNT(places); i++)
		if (!access(places[i], X_OK))
			return places[i];
	FAIL("the only subsystem is sftp, and it needs OpenSSH's sftp-server. All hosts share "
	     "their files but for /dev/shm, so cp may do");
}

static bool is_forwarded(const char *variable, bool terminal)
{
	return !strncmp(variable, "ANYVERBS_", strlen("ANYVERBS_")) ||
	       !strncmp(variable, "LD_PRELOAD=", strlen("LD_PRELOAD=")) ||
	       (terminal && !strncmp(variable, "TERM=", strlen("TERM=")));
}

/* As with OpenSSH, the words are joined by spaces, for the shell at the far end to split again. */
static int write_text(const struct options *options, bool terminal)
{
	int fd = memfd_create("ssh", MFD_CLOEXEC);
	FILE *text = fd < 0 ? NULL : fdopen(fd, "w");

	if (!text)
		return -1;
	if (options->subsystem)
		fputs(find_subsystem(*options->words), text);
	for (char **word = options->words; !options->subsystem && *word; word++)
		fprintf(text, "%s%s", word == options->words ? "" : " ", *word);
	fputc('\0', text);
	for (char **variable = environ; *variable; variable++)
		if (is_forwarded(*variable, terminal))
			fprintf(text, "%s%c", *variable, '\0');
	return fflush(text) ? -1 : fd;
}

static void open_standard_files(bool no_input)
{
	if (no_input)
		close(STDIN_FILENO);
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
			FAIL("cannot open /dev/null: %m");
}

static int exit_status(struct av_control_reply reply, unsigned host)
{
	struct av_name_text name = av_host_name(host);

	if (reply.error == EHOSTDOWN)
		FAIL("%s has crashed; `anyverbs host restore %s` boots it again", name.text,
		     name.text);
	if (reply.error == ECONNRESET)
		FAIL("%s has crashed", name.text);
	/* Init has ended, and the kernel is about to kill us too. */
	if (reply.error == EPIPE)
		return EXIT_ERROR;
	if (reply.error)
		FAIL("cannot run a command on %s: %s", name.text, strerror(reply.error));
	return WIFEXITED(reply.wait_status) ? WEXITSTATUS(reply.wait_status) : EXIT_ERROR;
}

int av_ssh(int argc, char **argv)
{
	struct options options = read_options(argc, argv);

	if (!av_in_cluster())
		FAIL("this ssh works only inside `anyverbs cluster`");
	open_standard_files(options.no_input);

	bool wanted = options.terminal > 0 || (!options.terminal && !*options.words);
	bool terminal = options.terminal > 1 || (wanted && isatty(STDIN_FILENO));
	unsigned host = find_host(options.destination);
	int slave = -1, master = terminal ? av_terminal_open(&slave) : -1;
	int fds[AV_CONTROL_FDS] = {[AV_CONTROL_TEXT_FD] = write_text(&options, terminal)};

	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		fds[AV_CONTROL_STDIN_FD + fd] = terminal ? slave : fd;

	int reply_fd = av_control_send(
		(struct av_control_request){AV_CONTROL_RUN, host, 0, terminal}, fds);

	if (reply_fd < 0)
		return exit_status((struct av_control_reply){.error = errno}, host);
	if (options.background && fork() > 0)
		_exit(EXIT_SUCCESS);
	if (terminal) {
		close(slave);
		av_terminal_relay(master, STDIN_FILENO, reply_fd);
	}
	return exit_status(av_control_await(reply_fd), host);
}
