/* What the parts of the checker share. All of it needs av_check_lock, unless it says otherwise. */
#pragma once

#include "diag/watch/check/check.h"
#include "diag/watch/qp_counters.h"

/* Something to report once the lock is free. Only the first of each call is kept. */
struct av_finding {
	struct av_cause cause;
	bool is_bug, of_receive;
	const char *act; /* what the program did to the work, or NULL if the work itself is wrong */
	const char *operation; /* of the work */
	uint64_t wr_id;
	uint32_t queue;
	const void *site, *other_site; /* the second is where the work was posted, or its rival */
};

/* Unlocks, then reports the finding if it has a cause. */
void av_check_conclude(const struct av_finding *finding);

/* For a caller that may be the program's allocator: the engine makes the report. It unlocks too. */
void av_check_conclude_elsewhere(const struct av_finding *finding);

/*
 * The munmap hook and fork wait for the lock, perhaps while the program's allocator is locked. So
 * malloc and free are never called under it, but these. The memory is not zeroed; NULL if it is
 * short.
 */
void *av_check_allocate(size_t size);
void av_check_release(void *memory);

/* The receives that a QP or an SRQ has posted, oldest first. An SRQ's object.watch. */
struct av_receives {
	struct av_list posted;
	uint32_t queue;
	bool for_datagrams;
	bool warned_of_twins;
};

/* A CQ's object.watch. */
struct av_checked_cq {
	uint64_t fed_by;   /* the depths of its queues */
	uint64_t expected; /* completions that posted work will bring, or has brought */
	uint64_t polled, polled_at_last_look;
	bool warned, overcommitted, held_entries;
};

struct av_checked_qp {
	struct av_list node;
	struct av_qp *qp;
	struct av_receives receives;
	uint32_t expected_sends, expected_receives;
	uint32_t oldest, next; /* the counts of the requests in the ring */
	size_t stride;
	struct av_snapshot *last_snapshot;
	char *ring;
};

static inline struct av_checked_qp *av_checked_qp(const struct av_qp *qp)
{
	return av_qp_watch(qp) ? av_qp_watch(qp)->checked : NULL;
}

/* Its own, or its SRQ's; NULL if they are not tracked. */
static inline struct av_receives *av_receives_of(const struct av_qp *qp)
{
	if (!av_checked_qp(qp))
		return NULL;
	return qp->ibv.srq ? av_srq(qp->ibv.srq)->object.watch : &av_checked_qp(qp)->receives;
}

/* A range that the program is taking away, by deregistering the key, or if that is 0 by freeing it.
 */
struct av_withdrawal {
	uint64_t start, end;
	uint32_t key;
	const char *act;
	const void *site;
};

/* Fills in the finding for work that uses length bytes at address. */
void av_finding_of_withdrawal(struct av_finding *finding, const struct av_withdrawal *withdrawal,
			      uint64_t address, uint64_t length);

/* regions.c */
void av_regions_add(struct av_mr *mr);
void av_regions_remove(struct av_mr *mr, bool leaked);
void av_regions_start(void);
void av_regions_forget(void);
/* The address in this process of a buffer that is in an ordinary live region; else 0. */
uint64_t av_regions_locate(const struct ibv_sge *sge, struct av_finding *finding);
bool av_regions_may_read(uint64_t address, uint64_t length);

/* sends.c */
void av_sends_add_qp(struct av_qp *qp);
void av_sends_remove_qp(struct av_qp *qp);
void av_sends_forget(void);
/* Verifies and lets go of the requests before this count. */
void av_sends_release(struct av_checked_qp *checked, uint32_t count, struct av_finding *finding);
void av_sends_drop(struct av_checked_qp *checked);
/* A message from the peer has been polled. */
void av_sends_answered(struct av_checked_qp *checked, struct av_finding *finding);
/* The device itself has written to this range. */
void av_sends_excuse(struct av_checked_qp *checked, uint64_t start, uint64_t end);
void av_sends_withdraw(const struct av_withdrawal *withdrawal, struct av_finding *finding);

/* receives.c */
void av_receives_drop(struct av_receives *receives);
void av_receives_withdraw(const struct av_withdrawal *withdrawal, struct av_finding *finding);
void av_receives_forget(void);

/* queues.c */
void av_queues_expect(struct ibv_cq *cq, uint32_t *expected, struct av_finding *finding);
void av_queues_add_qp(struct av_qp *qp);
void av_queues_remove_qp(struct av_qp *qp);

/* sleep.c */
void av_sleep_forget(void);

/* The rest takes the lock itself, or needs none. limits.c: */
void av_limits_check(struct av_object *object);
void av_limits_release(struct av_object *object);
void av_limits_forget(void);
/* Reports advice that concerns no request. */
void av_check_advise(const struct av_cause *cause, const char *what, const char *subject,
		     const void *site);
