/* The commands that init has started on the hosts. */
#pragma once

#include "programs/cli/cluster/cluster.h"
#include "programs/cli/cluster/control.h"

/* The cluster's own command, on host0. */
pid_t av_start_command(const struct av_cluster_plan *plan);

/* For ssh. Takes over the reply socket, and adds it to the epoll set with its session as data. */
void av_session_start(const struct av_cluster_plan *plan, const struct av_control_request *request,
		      const int fds[AV_CONTROL_FDS], int poll_fd);
/* Its client has gone. */
void av_session_hang_up(void *session, int poll_fd);
/* A child of init has ended, which may be a session's. */
void av_session_end(pid_t pid, int wait_status, int poll_fd);
/* Ends the sessions on a host that has crashed. Those that it began hear nothing. */
void av_sessions_crash(unsigned host, int poll_fd);
