/* Keeps the truncation of a peer's mapped file from killing us with SIGBUS. */
#pragma once

#include <stdbool.h>

/* Whether such a signal in this thread would only cut its section off. Installs our handler. */
bool av_survives_truncation(void);
/* Whether that has happened since the last call. */
bool av_take_bus_error(void);
