/* What the runner and the processes of a case share. Tests do not include this. */
#pragma once

#include "support/harness.h"

#define SKIPPED_STATUS 77
#define SCRATCH_VARIABLE "TEST_SCRATCH"

enum launch_flags {
	LAUNCH_CASE = 1,        /* leads a process group */
	LAUNCH_WITH_SECOND = 2, /* spawns the second process of a pair */
	LAUNCH_AS_SECOND = 4,
};

struct peer *launch(peer_body *body, unsigned flags, const char *env);
/* If launch() started this process, runs its body and exits. */
void run_if_launched(int argc, char **argv);
/* Fails if a child has ended badly. */
void check_children(void);
