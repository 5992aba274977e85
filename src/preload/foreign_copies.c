/* The program's own process_vm_readv and process_vm_writev: see memory/adopt/outsiders.h. */
#include <sys/uio.h>

#include "memory/adopt/outsiders.h"
#include "preload/interpose.h"

#define FOREIGN_COPY(name)                                                                       \
	AV_INTERPOSE(ssize_t, name, pid_t target, const struct iovec *ours, unsigned long count, \
		     const struct iovec *theirs, unsigned long their_count, unsigned long flags) \
	{                                                                                        \
		for (;;) {                                                                       \
			uint32_t before = av_before_foreign_copy(target);                        \
			ssize_t done =                                                           \
				AV_NEXT(name)(target, ours, count, theirs, their_count, flags);  \
                                                                                                 \
			if (!av_foreign_copy_met_move(target, before))                           \
				return done;                                                     \
		}                                                                                \
	}

FOREIGN_COPY(process_vm_readv)
FOREIGN_COPY(process_vm_writev)
