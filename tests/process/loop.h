/* Traffic within one process, for the cases that are about something else. */
#pragma once

#include "support/endpoint.h"

/* Opens the device, checks a WRITE, a READ and a SEND between two QPs, and closes it all. */
void use_device(void);
/* Waits for a forked child, and gives its wait status. */
int await_child(pid_t child);
