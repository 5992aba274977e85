/* The part of av_retire that only memory/ needs. */
#pragma once

/* In a forked child. */
void av_retire_forget(void);
