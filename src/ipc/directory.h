/* The files in the fabric's directory. Private to ipc/. The location must be settled. */
#pragma once

#include "ipc/fabric.h"

#define AV_ROSTER_FILE "anyverbs-roster"
#define AV_TABLE_PREFIX "anyverbs-table-"
#define AV_DRAFT_PREFIX "anyverbs-draft-"

/* Opens a file of the fabric, making it if asked. -1 with errno. */
int av_directory_open(const char *name, bool create);
/* Removes the sockets and the tables but the kept ones, and nothing that is not ours. */
void av_directory_clear(void);
/*
 * Removes the default fabrics of our other network namespaces that nobody uses. is_dead gets a
 * descriptor of the roster, and must keep others out until that is closed.
 */
void av_directory_remove_siblings(bool (*is_dead)(int roster_fd));

/* Binds or connects a socket to a member's name. Returns 0 or an errno. */
int av_directory_bind(int socket_fd, av_member_id member);
int av_directory_connect(int socket_fd, av_member_id member);
void av_directory_unbind(av_member_id member);
