/* Finds the keeper of an interface, and starts it if there is none. */
#pragma once

/*
 * Gives a connection to it. Returns 0, or an errno: EAGAIN if a keeper is just coming or going,
 * EACCES if another user's has the interface, ENOEXEC if ours cannot be run.
 */
int av_keeper_connect(unsigned ifindex, int *fd);
