/* CQ moderation: an armed CQ fires after a count of entries, or a period after the first. */
#pragma once

#include "os/engine.h"

enum {
	AV_MAX_MODERATION_COUNT = 65535,
	AV_MAX_MODERATION_PERIOD = 4095, /* microseconds */
};

/* Under the CQ's lock. */
struct av_moderation {
	uint32_t count; /* 0 if the CQ fires at once */
	uint32_t waiting;
	uint64_t period, deadline;
	struct av_timer timer;
};

struct av_cq;

/* As ibv_modify_cq. A count or a period of 0 turns it off. */
int av_cq_moderate(struct av_cq *cq, unsigned count, unsigned microseconds);
/* Under the CQ's lock: an entry has come that is worth an event. */
void av_cq_trigger(struct av_cq *cq);
/* Before the CQ is freed, and not under its lock. */
void av_moderation_end(struct av_moderation *moderation);
