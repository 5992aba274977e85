/*
 * Reading /proc while other threads are held. The sanitizers replace libc's string functions with
 * ones that take locks, so these stand in for them.
 */
#pragma once

#include "os/util.h"

bool av_starts_with(const char *text, const char *start);
/* Skips blanks, and leaves *text behind the digits. The base is 10 or 16. */
uint64_t av_parse_number(const char **text, unsigned base);

/* Reads the start of a small file as a string, with no allocation and no cancellation point. */
bool av_read_small_file(const char *path, char *text, size_t size);

/* Under the registry's lock: the text of our status file, until the next call. */
const char *av_own_status(void);
/* The number after name, such as "\nThreads:", in such a text; 0 if it is absent. */
uint64_t av_status_field(const char *status, const char *name);

/* Calls visit for each numeric name in an open directory, until it returns false. False on an
 * error. */
bool av_each_number_in(int directory, bool (*visit)(int number, const char *name, void *argument),
		       void *argument);
