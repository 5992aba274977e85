/* The fabric's directory and the files in it. Private to ipc/. */
#pragma once

#include <sys/un.h>

#include "ipc/fabric.h"

#define AV_ROSTER_FILE "anyverbs-roster"
#define AV_TABLE_PREFIX "anyverbs-table-"

/* While held, av_fabric_directory keeps its answer even if the process changes namespace. */
void av_directory_hold(bool held);

/* Opens a file of ours in a directory, making it if asked. -1 with errno. */
int av_directory_open(const char *directory, const char *name, bool create);

/* Removes the tables and sockets, and nothing that is not ours. */
void av_directory_clear(const char *directory, bool spare_kept);
/* Visits this user's other default directories, if ours is one. */
void av_directory_each_sibling(void (*visit)(const char *directory));

/* Binds or connects a socket to a member's name. Returns 0 or an errno. */
int av_directory_bind(int socket_fd, av_member_id member);
int av_directory_connect(int socket_fd, av_member_id member);
void av_directory_unbind(av_member_id member);
