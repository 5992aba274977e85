/* Opening connections. Private to ipc/. */
#pragma once

/* Both with av_connections_lock held. Start makes av_self and listens; it returns 0 or an errno. */
int av_handshake_start(int pages_fd);
void av_handshake_forget(void);
