#include "soak/flaps.h"

#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "soak/board.h"
#include "support/harness.h"

#define FLAP_EVERY_MS 2000
#define LONGEST_DOWN_MS 300

static pid_t flapper;
static uint64_t next_ms;

/* In a child, since each command waits a second for a worker that the supervisor has stopped. */
static void begin_flap(void)
{
	char host = (char)('A' + random_below(2)), command[256];
	unsigned device = random_below(DEVICES), down_ms = random_below(LONGEST_DOWN_MS);

	snprintf(command, sizeof(command),
		 "set_link() { $ON_%c anyverbs link $1 anyverbs%u; }; "
		 "set_link down && sleep 0.%03u && set_link up",
		 host, device, down_ms);
	board->flap_edges++;
	flapper = fork();
	assert_true(flapper >= 0);
	if (flapper)
		return;
	execl("/bin/sh", "sh", "-c", command, NULL);
	_exit(127);
}

bool is_flapping(void)
{
	int status;

	if (flapper && waitpid(flapper, &status, WNOHANG) > 0) {
		assert_int_equal(status, 0);
		flapper = 0;
		board->flap_edges++;
		add_count(COUNTER_FLAPS, 1);
		next_ms = now_ms() + random_below(2 * FLAP_EVERY_MS);
	}
	return flapper;
}

void flap_now_and_then(void)
{
	if (!is_flapping() && now_ms() >= next_ms)
		begin_flap();
}
