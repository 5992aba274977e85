/* What the parts of the checker share. All of it needs av_check_lock, unless it says otherwise. */
#pragma once

#include "diag/watch/check/check.h"
#include "diag/watch/qp_counters.h"
#include "os/interval.h"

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
	uint64_t expected_of_requests;
	uint64_t polled, polled_at_last_look;
	bool warned, overcommitted, held_entries;
	bool fired_at_arming; /* this and the next under the CQ's lock */
	pthread_t arming_thread;
};

/* Requests that send the same bytes from the same place share one. */
struct av_buffer_snapshot {
	uint64_t address;
	uint32_t length, users;
	uint32_t peer_writes; /* av_sends_peer_writes when it was taken */
	bool peers_may_write;
	unsigned char bytes[];
};

struct av_change {
	uint64_t address, offset;
	unsigned char before, after;
	bool by_program; /* no peer can have made it */
};

struct av_checked_buffer {
	uint64_t address; /* 0 once it is of no interest */
	uint32_t length, key;
	struct av_buffer_snapshot *snapshot;
};

struct av_checked_request {
	uint64_t wr_id, remote;
	const void *site;
	enum ibv_wr_opcode opcode;
	uint32_t peer_accesses; /* at its post: see av_sends_may_be_answered */
	uint16_t buffer_count;
	bool signalled;
	struct av_checked_buffer buffers[];
};

struct av_live_copy {
	bool proven;
	struct av_finding doubt; /* about the byte at changed, which was bound for destination */
	uint64_t changed, destination;
};

struct av_checked_qp {
	struct av_list node;
	struct av_qp *qp;
	struct av_receives receives;
	uint32_t expected_sends, expected_receives;
	uint32_t oldest, next;                 /* the counts of the requests in the ring */
	uint32_t fence;                        /* the count of the last fenced request */
	uint32_t received_packets, sent_to_us; /* of all that took a receive, and of SENDs alone */
	bool has_other_process; /* at the other end of its connection, now or earlier */
	size_t stride;
	struct av_buffer_snapshot *last_snapshot;
	char *ring;
	struct av_list fetches; /* oldest first */
	struct av_fetch *last_landed;
	struct av_interval *read_sources;
	struct av_live_copy live_copy;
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

extern const char *const av_check_kind_names[AV_OBJECT_KINDS];

/*
 * A range that the program is taking away, by deregistering the key, or if that is 0 by freeing it.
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
bool av_regions_let_peers_write(uint64_t address, uint64_t length);
bool av_regions_may_read(uint64_t address, uint64_t length);

/* losses.c */
void av_losses_start(void);
void av_losses_publish(uint32_t key, uint64_t start, uint64_t end,
		       const struct av_withdrawal *withdrawal);
void av_losses_withdraw(uint32_t key);
void av_losses_forget(void);

/* snapshots.c. The first gives NULL if the memory cannot be read. */
struct av_buffer_snapshot *av_snapshots_take(uint64_t address, uint32_t length);
void av_snapshots_put(struct av_buffer_snapshot **snapshot);
bool av_snapshots_is_current(const struct av_buffer_snapshot *snapshot);
/* The first byte that has changed, apart from those of posted receives. */
bool av_snapshots_find_change(const struct av_buffer_snapshot *snapshot, struct av_change *change);
void av_snapshots_forget(void);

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
void av_sends_blame(struct av_finding *finding, const struct av_checked_qp *checked,
		    const struct av_checked_request *request);
/* Whether the peer has used our memory since the post, as an answer by RDMA WRITE does. */
bool av_sends_may_be_answered(const struct av_checked_qp *checked,
			      const struct av_checked_request *request);
/* A number that changes whenever another process may have written to our memory. */
uint32_t av_sends_peer_writes(void);
/* Fills in the finding while some QP has one that was deferred. */
void av_sends_end_live_copies(struct av_finding *finding);

/* fetches.c. The request is the QP's newest. */
void av_fetches_posting(struct av_checked_qp *checked, const struct av_checked_request *request,
			const struct av_wqe *wqe, bool follows_write, struct av_finding *finding);
/* For the source of the QP's newest request. False if a result may land in it. */
bool av_fetches_check_source(struct av_checked_qp *checked, uint64_t start, uint64_t end,
			     struct av_finding *finding);
void av_fetches_landed(struct av_checked_qp *checked, uint32_t count);
/* Lets go of those before this count. They are verified if there is a finding to fill in. */
void av_fetches_release(struct av_checked_qp *checked, uint32_t count, struct av_finding *finding);
void av_fetches_excuse(uint64_t start, uint64_t end);
void av_fetches_withdraw(const struct av_withdrawal *withdrawal);
void av_fetches_forget(void);

/* live_copy.c */
bool av_live_copy_covers(const struct av_live_copy *copy, const struct av_checked_request *request);
/* Whether it takes over the finding, which is of a change to this byte of the request's source. */
bool av_live_copy_defers(struct av_live_copy *copy, const struct av_checked_request *request,
			 uint64_t changed, struct av_finding *finding);
/* These two give a deferred finding back, once it is sure. */
void av_live_copy_sending(struct av_live_copy *copy, const struct av_checked_request *request,
			  struct av_finding *finding);
void av_live_copy_end(struct av_live_copy *copy, struct av_finding *finding);

/* receives.c */
/* The end of a posted receive's buffer that holds the address, or 0. */
uint64_t av_receives_end_of(uint64_t address);
void av_receives_drop(struct av_receives *receives);
void av_receives_withdraw(const struct av_withdrawal *withdrawal, struct av_finding *finding);
void av_receives_forget(void);

/* queues.c */
void av_queues_expect(struct av_checked_qp *checked, bool of_request, struct av_finding *finding);
void av_queues_add_qp(struct av_qp *qp);
void av_queues_remove_qp(struct av_qp *qp);

/* sleep.c */
void av_sleep_forget(void);

/* The rest takes the lock itself, or needs none. limits.c: */
void av_limits_check(const struct av_object *object);
void av_limits_release(struct av_object *object);
void av_limits_forget(void);
/* losses.c: looks now, under av_device_lock; and from time to time while there are any. */
void av_losses_report(void);
void av_losses_watch(void);
/* Reports advice that concerns no request. */
void av_check_advise(const struct av_cause *cause, const char *what, const char *subject,
		     const void *site);
