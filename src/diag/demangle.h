/* Function names as people write them. */
#pragma once

#include <stddef.h>

/*
 * Copies a symbol's name, demangled if it is C++'s, without its return type and parameters. One
 * that is too long loses its template arguments, and then its end. May load the C++ runtime.
 */
void av_function_name(char *name, size_t size, const char *symbol);
/* The same for a name that is already demangled, which it overwrites. */
void av_shorten_function(char *name, size_t size, char *full);
