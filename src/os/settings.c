/* Reads the ANYVERBS_* variables. An empty variable counts as absent. */
#include "os/settings.h"

#include <ctype.h>
#include <grp.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "os/say.h"

static struct av_settings settings;

static const char *lookup(const char *variable)
{
	const char *value = secure_getenv(variable);

	return value && *value ? value : NULL;
}

/* Only the first complaint is printed, and it names the option too: users may have set either. */
static void reject(const char *variable, const char *expected)
{
	const char *name = strchr(variable, '_') + 1;
	char option[16] = "";

	for (size_t i = 0; name[i] && i < sizeof(option) - 1; i++)
		option[i] = (char)tolower(name[i]);
	if (!settings.invalid)
		av_say(AV_ERROR, "--%s (%s) must be %s, not \"%s\"", option, variable, expected,
		       lookup(variable));
	settings.invalid = true;
}

/* Copied, because programs that set their title overwrite the environment. */
static const char *read_text(const char *variable)
{
	const char *value = lookup(variable);
	const char *copy = value ? strdup(value) : NULL;

	return copy ? copy : value;
}

/* The position of the value among words, which end with NULL; 0 if it is absent. */
static unsigned read_choice(const char *variable, const char *expected, const char *const *words)
{
	const char *value = lookup(variable);

	if (!value)
		return 0;
	for (unsigned i = 0; words[i]; i++)
		if (strcmp(value, words[i]) == 0)
			return i;
	reject(variable, expected);
	return 0;
}

static bool read_flag(const char *variable)
{
	static const char *const words[] = {"0", "1", "false", "true", "no", "yes", NULL};

	return read_choice(variable, "0 or 1", words) % 2;
}

static unsigned read_number(const char *variable, unsigned least, unsigned most,
			    const char *expected)
{
	const char *value = lookup(variable);
	char *end;

	if (!value)
		return 0;
	unsigned long number = strtoul(value, &end, 10);
	if (isdigit((unsigned char)*value) && !*end && number >= least && number <= most)
		return number;
	reject(variable, expected);
	return 0;
}

/* The launcher passes a number on, so that its programs need not ask the name service. */
static gid_t read_group(const char *variable)
{
	const char *value = lookup(variable);
	const size_t size = 1 << 20; /* holds the names of the members */
	struct group entry, *found = NULL;
	char *end;

	if (!value)
		return AV_NO_GROUP;
	unsigned long number = strtoul(value, &end, 10);
	if (isdigit((unsigned char)*value) && !*end && number < AV_NO_GROUP)
		return number;
	char *buffer = malloc(size);
	if (!buffer || getgrnam_r(value, &entry, buffer, size, &found) || !found)
		reject(variable, "the name or number of a group");
	free(buffer);
	return found ? entry.gr_gid : AV_NO_GROUP;
}

static void read_settings(void)
{
	static const char *const links[] = {"infiniband", "roce", NULL};
	static const char *const ways[] = {"auto", "mapped", "attach", "copy", NULL};
	static const char *const identities[] = {"anyverbs", "mlx5", NULL};

	settings.link = read_choice("ANYVERBS_LINK", "infiniband or roce", links);
	settings.memory = read_choice("ANYVERBS_MEMORY", "auto, mapped, attach or copy", ways);
	settings.as_mlx5 = read_choice("ANYVERBS_AS", "anyverbs or mlx5", identities);
	settings.group = read_group("ANYVERBS_GROUP");
	settings.node = read_number("ANYVERBS_NODE", 0, UINT16_MAX, "a number from 0 to 65535");
	settings.devices = read_number("ANYVERBS_DEVICES", 1, AV_MAX_DEVICES, "from 1 to 16");
	settings.check = read_flag("ANYVERBS_CHECK");
	settings.quiet = read_flag("ANYVERBS_QUIET");
	settings.net = read_text("ANYVERBS_NET");
	settings.allow = read_text("ANYVERBS_ALLOW");
	settings.fabric = read_text("ANYVERBS_FABRIC");
	settings.fault = read_text("ANYVERBS_FAULT");
	settings.chaos = read_text("ANYVERBS_CHAOS");
	settings.pcap = read_text("ANYVERBS_PCAP");
	settings.report = read_text("ANYVERBS_REPORT");
	settings.suppress = read_text("ANYVERBS_SUPPRESS");
	settings.trace = read_text("ANYVERBS_TRACE");

	if (settings.net) {
		if (settings.link != AV_LINK_ROCE && lookup("ANYVERBS_LINK"))
			reject("ANYVERBS_LINK", "roce when --net is given");
		settings.link = AV_LINK_ROCE;
	}
}

const struct av_settings *av_settings(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_settings);
	return &settings;
}
