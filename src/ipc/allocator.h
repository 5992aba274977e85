/* The life of this process's arena. Private to ipc/. */
#pragma once

/* Maps the file as av_arena. Returns 0 or an errno. */
int av_allocator_start(int arena_fd);
/* Undoes a join that failed. */
void av_allocator_stop(void);

/* In a forked child. */
void av_allocator_forget(void);
