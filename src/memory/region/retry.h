/* Work on the engine thread: second tries at adoption and at release. */
#pragma once

#include "memory/region/range.h"

/* On the engine, without the registry's lock: a peer has used the range by a slower method. */
void av_retry_range(av_range_id range_id);

/* These two run under that lock. */

/* Some adopted pages belong to no range. */
void av_release_later(void);
/* A shared object is no longer published, and peers' views would keep its memory. */
void av_announce_release_soon(void);

/* In a forked child. */
void av_retry_forget(void);
