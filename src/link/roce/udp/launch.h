/* Finds the port daemon of an interface, and starts it if there is none. */
#pragma once

/*
 * Gives a connection to it. Returns 0, or an errno: EAGAIN if a port daemon is just coming or
 * going, EACCES if another user's has the interface, ENOEXEC if ours cannot be run.
 */
int av_daemon_connect(unsigned ifindex, int *fd);
