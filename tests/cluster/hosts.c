/* Inside `anyverbs cluster`, as its root: the second process of each pair moves to host1. */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/harness.h"

static long pid_on_host1(void)
{
	/* A fixed command, and the shell is wanted for its redirections. */
	FILE *answer = popen("ssh host1 'sleep 600 >/dev/null 2>&1 & echo $!' </dev/null", "r");
	char line[32] = "";

	assert_non_null(answer);
	assert_non_null(fgets(line, sizeof(line), answer));
	assert_ok(pclose(answer));
	return strtol(line, NULL, 10);
}

void prepare_pair(struct peer *peer)
{
	static const char *const kinds[] = {"net", "uts", "ipc", "mnt"};
	long pid = is_first(peer) ? 0 : pid_on_host1();
	char path[64];

	for (size_t i = 0; pid && i < sizeof(kinds) / sizeof(*kinds); i++) {
		snprintf(path, sizeof(path), "/proc/%ld/ns/%s", pid, kinds[i]);

		int fd = open(path, O_RDONLY);

		assert_ok(setns(fd, 0));
		close(fd);
	}
	barrier(peer);
}
