/* A host's files as a real tree, with sys/ and dev/ under its root. Each int is 0 or an errno. */
#pragma once

#include <stdint.h>

/* Of all that this host's tree would hold, with its counters at 0. */
int av_tree_hash(uint64_t *hash);
/*
 * Writes the files into an empty directory, and gives their hash. store is -1, or a directory of
 * the same file system through which equal files share one inode.
 */
int av_tree_create(const char *root, unsigned host, int store, uint64_t *hash);
/* Brings a tree that is in use up to date. What is not ours stays. */
int av_tree_update(const char *root, unsigned host);
/* Writes the present values of the counters whose paths start with prefix. */
void av_tree_refresh_counters(const char *root, unsigned host, const char *prefix);
void av_tree_remove(const char *root);
