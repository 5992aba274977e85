/* Finds the port daemon of an interface, starts it if there is none, and sends it requests. */
#pragma once

#include "link/roce/udp/daemon_protocol.h"

/*
 * Gives a connection to it. Returns 0, or an errno: EAGAIN if a port daemon is just coming or
 * going, EACCES if another user's has the interface, ENOEXEC if ours cannot be run, EPERM if
 * there is none and the program has put itself under a seccomp filter.
 */
int av_daemon_connect(unsigned ifindex, int *fd);

/* passed_fd goes with the request, unless it is -1. False if the daemon has gone. */
bool av_daemon_send(int fd, struct av_daemon_request request, int passed_fd);

/*
 * Before the program runs: makes sure that the daemon runs, and stays for as long as this process
 * and its forked children do. A failure is left for the opening of the device to report.
 * directory is that of our libraries, or NULL in one of them.
 */
void av_daemon_hold(const char *interface, const char *directory);
