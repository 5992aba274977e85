/* The devices' place on the PCI bus, found in the ways of NCCL, UCX, Open MPI and hwloc. */
#include <dirent.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/endpoint.h"

#define THREE_DEVICES .env = "ANYVERBS_DEVICES=3"

__attribute__((format(printf, 1, 2))) static const char *spell(const char *format, ...)
{
	static char path[2 * PATH_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(path, sizeof(path), format, arguments);
	va_end(arguments);
	return path;
}

static const char *line_of(const char *path)
{
	static char line[4096];
	FILE *file = fopen(path, "r");

	assert_non_null(file);
	assert_non_null(fgets(line, sizeof(line), file));
	fclose(file);
	line[strcspn(line, "\n")] = '\0';
	return line;
}

static void resolve_function(unsigned index, char function[PATH_MAX])
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	assert_non_null(realpath(spell("%s/device", list[index]->ibdev_path), function));
	ibv_free_device_list(list);
}

static unsigned times_listed(DIR *directory, const char *name)
{
	unsigned count = 0;

	for (const struct dirent *entry; (entry = readdir(directory));)
		count += !strcmp(entry->d_name, name);
	return count;
}

TEST(pci__each_device_has_a_bus_that_every_path_reaches, THREE_DEVICES)
{
	char functions[3][PATH_MAX], other[PATH_MAX];

	for (unsigned i = 0; i < 3; i++) {
		const char *function = functions[i];

		resolve_function(i, functions[i]);
		const char *address = strrchr(function, '/') + 1;

		assert_memory_equal(function, "/sys/devices/pci", strlen("/sys/devices/pci"));
		assert_string_equal(address + strlen("dddd:bb:"), "00.0");
		assert_true(!i || strcmp(address, strrchr(functions[i - 1], '/') + 1) > 0);
		assert_string_equal(realpath(spell("/sys/bus/pci/devices/%s", address), other),
				    function);
		assert_string_equal(
			realpath(spell("/sys/class/pci_bus/%.7s/../../%s", address, address),
				 other),
			function);
		assert_string_equal(realpath(spell("%s/subsystem", function), other),
				    "/sys/bus/pci");
		assert_string_equal(line_of(spell("%s/class", function)), "0x020700");
		assert_string_equal(line_of(spell("%s/../class", function)), "0x060400");
		assert_string_equal(line_of(spell("%s/../max_link_width", function)), "16");
	}
}

TEST(pci__the_driver_is_the_identitys, .env = "ANYVERBS_AS=mlx5")
{
	char target[PATH_MAX] = "";

	assert_true(readlink("/sys/class/infiniband/mlx5_0/device/driver", target, PATH_MAX) > 0);
	assert_string_equal(strrchr(target, '/'), "/mlx5_core");
	assert_ok(access("/sys/bus/pci/drivers/mlx5_core/00a7:01:00.0/vendor", R_OK));
}

TEST(pci__ucx_does_not_take_two_ports_for_one)
{
	const char *name = ibv_get_device_name(open_device()->device);
	char function[PATH_MAX], found[PATH_MAX];

	resolve_function(0, function);
	assert_string_equal(strrchr(function, '/'), "/00a7:01:00.0");
	assert_ok(access(spell("%s/infiniband/%s/ports/2/lid", function, name), R_OK));
	assert_non_null(realpath(spell("/sys/class/infiniband/%s/../..", name), found));
	assert_string_not_equal(found, function);
	assert_ok(access(spell("%s/device", found), R_OK));
}

TEST(pci__local_cpus_are_those_of_the_numa_node, THREE_DEVICES)
{
	char function[PATH_MAX], cpus[4096];

	resolve_function(2, function);
	long node = strtol(line_of(spell("%s/numa_node", function)), NULL, 10);

	snprintf(cpus, sizeof(cpus), "%s", line_of(spell("%s/local_cpulist", function)));
	assert_string_equal(
		cpus, node < 0 ? spell("0-%ld", sysconf(_SC_NPROCESSORS_CONF) - 1)
			       : line_of(spell("/sys/devices/system/node/node%ld/cpulist", node)));
}

TEST(listing__a_real_directory_has_its_own_entries_and_ours_once)
{
	DIR *class = opendir("/sys/class");
	struct dirent **entries;
	int count = scandir("/sys/class", &entries, NULL, alphasort), found = 0;

	assert_int_equal(times_listed(class, "infiniband"), 1);
	assert_null(readdir(class));
	rewinddir(class);
	assert_int_equal(times_listed(class, "net"), 1);
	rewinddir(class);
	assert_int_equal(times_listed(class, "infiniband_verbs"), 1);
	closedir(class);
	for (int i = 0; i < count; i++) {
		found += !strcmp(entries[i]->d_name, "infiniband");
		assert_true(!i || strcmp(entries[i - 1]->d_name, entries[i]->d_name) < 0);
	}
	assert_int_equal(found, 1);
	while (count > 0)
		free(entries[--count]);
	free((void *)entries);
}
