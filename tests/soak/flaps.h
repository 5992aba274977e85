/* Takes one link at a time down for a moment, with `anyverbs link`. For the supervisor. */
#pragma once

#include <stdbool.h>

/* Begins a flap if one is due, and notices the end of the last. */
void flap_now_and_then(void);
bool is_flapping(void);
