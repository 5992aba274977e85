/* A pseudo-terminal for a command that ssh starts. */
#pragma once

/* Returns the master, which is like our own terminal if we have one, or -1 with errno. */
int av_terminal_open(int *slave);
/* Copies both ways until done_fd is readable, and the command's last output has been shown. */
void av_terminal_relay(int master, int input, int done_fd);
