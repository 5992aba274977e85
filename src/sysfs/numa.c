#include "sysfs/numa.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "os/descriptor.h"
#include "os/util.h"

#define NODES "/sys/devices/system/node/"
#define MOST_CPUS 8192
#define BITS_PER_GROUP 32

static bool read_line(const char *path, char *text, size_t size)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? 0 : read(fd, text, size);

	av_close(fd);
	if (length < 2 || text[length - 1] != '\n')
		return false;
	text[length - 1] = '\0';
	return true;
}

/* For a list such as 0-3,8. Returns how many it has, and sets *member to the one at position. */
static unsigned search_list(const char *list, unsigned position, int *member)
{
	unsigned count = 0;

	for (char *end; *list >= '0' && *list <= '9'; list = end + (*end == ',')) {
		unsigned first = strtoul(list, &end, 10);
		unsigned last = *end == '-' ? strtoul(end + 1, &end, 10) : first;

		if (position - count <= last - first)
			*member = (int)(first + position - count);
		count += last - first + 1;
	}
	return count;
}

static bool read_node(struct av_locality *locality)
{
	char path[64];

	snprintf(path, sizeof(path), NODES "node%d/cpumap", locality->node);
	if (!read_line(path, locality->mask, sizeof(locality->mask)))
		return false;
	snprintf(path, sizeof(path), NODES "node%d/cpulist", locality->node);
	return read_line(path, locality->list, sizeof(locality->list));
}

static void use_all_cpus(struct av_locality *locality)
{
	long configured = sysconf(_SC_NPROCESSORS_CONF);
	unsigned cpus = AV_MIN(AV_MAX(configured, 1), MOST_CPUS);
	unsigned in_first = (cpus - 1) % BITS_PER_GROUP + 1;
	char *end = locality->mask;

	locality->node = -1;
	snprintf(locality->list, sizeof(locality->list), "0-%u", cpus - 1);
	end += sprintf(end, "%x", UINT32_MAX >> (BITS_PER_GROUP - in_first));
	for (unsigned left = cpus - in_first; left; left -= BITS_PER_GROUP)
		end += sprintf(end, ",ffffffff");
}

void av_locate_device(unsigned index, unsigned count, struct av_locality *locality)
{
	char nodes[256];

	locality->node = -1;
	if (read_line(NODES "has_cpu", nodes, sizeof(nodes)))
		search_list(nodes, index * search_list(nodes, 0, &locality->node) / count,
			    &locality->node);
	if (locality->node < 0 || !read_node(locality))
		use_all_cpus(locality);
}
