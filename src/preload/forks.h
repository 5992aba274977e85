/* Giving the child of a raw fork its copy of the adopted pages. */
#pragma once

#include <stdint.h>

/* call returns in both processes, on the same stack, as fork does. flags are those of clone. */
long av_fork_by(long (*call)(const long *arguments), const long *arguments, uint64_t flags);
