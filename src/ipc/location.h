/* Where the fabric's files are, and who may use them. Private to ipc/. */
#pragma once

#include "ipc/fabric.h"

/*
 * Chooses the directory, makes it and checks it. Returns 0, or an errno after one line on stderr.
 * The choice then stands, even if the process changes its namespace or its user.
 */
int av_location_settle(void);
/* After a join that failed, and in a forked child. */
void av_location_release(void);

/* A new descriptor of the directory that would be chosen, or -1 if it does not exist yet. */
int av_location_peek(void);

/* The rest need a settled location. */

/* Whether members may be other users: see key.h. */
bool av_location_is_shared(void);
/* The directory's path, or NULL if it is shared: that path is a secret. */
const char *av_location_path(void);
/* A new descriptor of the directory, or -1 with errno. */
int av_location_open(void);
/*
 * The default fabrics of our other network namespaces lie beside ours. Returns a descriptor that
 * lists them, and the start of their names; -1 under --fabric.
 */
int av_location_open_siblings(char *prefix, size_t size, const char **own_name);
