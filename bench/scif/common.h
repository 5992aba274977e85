/* What the benchmarks of SCIF and of the proxy share. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define MIB (1 << 20)

double seconds(void);
/* Exits with errno's text unless the condition holds. */
void must(bool condition, const char *what);
/* Resident, page-aligned memory; visibility is MAP_PRIVATE or MAP_SHARED. */
void *pages(size_t size, int visibility);
/* To the first or second of the CPUs that this process began with. */
void pin(int which);
