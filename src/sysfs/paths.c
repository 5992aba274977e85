#include "sysfs/paths.h"

#include <string.h>

#include "os/util.h"

static const struct entrance {
	const char *directory, *name;
	bool whole; /* or else each name that begins so is ours */
} entrances[] = {
	{"/dev", "infiniband", true},
	{"/sys/class", "infiniband", false},
	{"/sys/class/misc", "rdma_cm", true},
	{"/sys/class/pci_bus", AV_PCI_DOMAIN, false},
	{"/sys/devices", "pci" AV_PCI_DOMAIN, false},
	{"/sys/bus/pci/devices", AV_PCI_DOMAIN, false},
	{"/sys/bus/pci/drivers", AV_MLX5_DRIVER, true},
	{"/sys/bus/pci/drivers", AV_NEUTRAL_DRIVER, true},
};

/* Advances both past the components that they share. Only the path may repeat its slashes. */
static void skip_common(const char **path, const char **directory)
{
	while (**path == '/' && **directory == '/') {
		const char *ours = *directory + 1, *theirs = *path + strspn(*path, "/");
		size_t length = strcspn(ours, "/");

		if (strncmp(ours, theirs, length) != 0 || strcspn(theirs, "/") != length)
			return;
		*directory = ours + length;
		*path = theirs + length;
	}
}

static bool has_name(const struct entrance *entrance, const char *name)
{
	if (*name != *entrance->name)
		return false;

	size_t length = strlen(entrance->name);

	return !strncmp(name, entrance->name, length) &&
	       (!entrance->whole || name[length] == '/' || !name[length]);
}

bool av_is_device_path(const char *path)
{
	for (size_t i = 0; path && i < AV_COUNT(entrances); i++) {
		const char *rest = path, *directory = entrances[i].directory;

		skip_common(&rest, &directory);
		if (!*directory && has_name(&entrances[i], rest + strspn(rest, "/")))
			return true;
	}
	return false;
}

bool av_may_be_entrance(const char *name)
{
	for (size_t i = 0; i < AV_COUNT(entrances); i++)
		if (has_name(&entrances[i], name))
			return true;
	return false;
}

bool av_is_shared_directory(const char *path)
{
	for (size_t i = 0; i < AV_COUNT(entrances); i++) {
		const char *rest = path, *directory = entrances[i].directory;

		skip_common(&rest, &directory);
		if (rest != path && !rest[strspn(rest, "/")])
			return true;
	}
	return false;
}

bool av_tidy_device_path(const char *path, char *tidy, size_t size)
{
	size_t length = 0;

	for (; *path; path++) {
		if (*path == '/' && (!length || path[1] == '/' || !path[1]))
			continue;
		if (length + 1 >= size)
			return false;
		tidy[length++] = *path;
	}
	tidy[length] = '\0';
	return true;
}
