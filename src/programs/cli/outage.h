/* What `anyverbs link` and `anyverbs host` share. */
#pragma once

#include <stdbool.h>

#include "topology/links.h"

/*
 * Joins the fabric, and keeps other such commands out until this process ends. False after one line
 * on stderr.
 */
bool av_outage_begin(void);
/* Returns when every running process has seen the change, and the host's sysfs shows it. */
int av_outage_end(unsigned host);
/* The host's number, or -1 after a usage error. */
int av_find_host(const char *name);
/* The word's place in a list that ends with NULL, or -1 after a usage error. */
int av_find_action(const char *word, const char *const *actions);
