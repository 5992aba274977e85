/* What a link gives the device, and the requester's services that the device gives a link. */
#pragma once

#include <sys/uio.h>

#include "device/qp.h"

enum av_step {
	AV_STEP_DONE,
	AV_STEP_WAIT,
	AV_STEP_FAILED
};

/* Calls that name a QP hold its lock, except release. Only start is required. */
struct av_link {
	/* Once in each process, and again after fork. Returns 0, or an errno after one line on
	 * stderr. */
	int (*start)(void);

	/* With none of our locks held: acts on all that has arrived, in the state that it arrived
	 * in. */
	void (*catch_up)(void);
	/* A connected QP enters RTR. Returns 0 or an errno. */
	int (*connect)(struct av_qp *qp);
	/* Its attributes changed; from is the state before. */
	void (*modified)(struct av_qp *qp, enum ibv_qp_state from, int mask);
	/* Between two requests, a DCI has been given another route or dest_qp_num. */
	void (*retarget)(struct av_qp *qp);
	/* It enters ERR or RESET: send nothing more, and give back a claimed receive. */
	void (*halt)(struct av_qp *qp);
	/* After halt, on RESET or destruction, without the lock: free what was qp->link_state. */
	void (*release)(void *link_state);

	/*
	 * Runs the oldest request; it is called again after AV_STEP_WAIT, for which see
	 * av_sq_stall. This carries every datagram, and every request of a link that has no
	 * transmit.
	 */
	enum av_step (*execute)(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length,
				struct av_cause *cause);
	/*
	 * A fast path for a request with at most one buffer, while the send queue is empty. False
	 * leaves it to execute.
	 */
	bool (*fast_path)(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length);
	/* An injected fault stands for a refusal by the other end, which should fail as well. */
	void (*fail_responder)(struct av_qp *qp, const struct av_cause *cause);
	/* The arena of a connected QP's target, if the link can see it and it is known by now. */
	char *(*target_arena)(struct av_qp *qp);
	/* For a link that keeps many requests in flight: av_sq_peek may have more to give. */
	void (*transmit)(struct av_qp *qp);

	/*
	 * Each poll of a CQ, with no lock held; and a CQ is being armed, so its poller may sleep.
	 */
	void (*poll)(void);
	void (*arming)(void);
	/* Collects from its sources of every CQ, with none of their locks held. */
	void (*collect_all)(void);

	/* This process has claimed or released a block of queue numbers. Under av_device_lock. */
	int (*block_changed)(uint32_t block, bool ours);
	/* A QP joins or leaves a multicast group. Under av_device_lock. */
	int (*group_changed)(struct av_qp *qp, const union ibv_gid *group, bool member);
	/* What is known of the way to another host, as sentences for an explanation. */
	void (*describe_path)(const struct av_route *route, char *text, size_t size);
};

/* Gives every device its local or its network link. Before av_device_start. Idempotent. */
void av_link_install(const struct av_link *link, bool network);

/* The rest needs the QP's lock. */

/* The counts of the oldest request that the link has to run, and of the next that will come. */
static inline uint32_t av_sq_oldest(const struct av_qp *qp)
{
	return unlikely(qp->chaos) ? qp->steps.oldest : qp->sq.completed;
}

static inline uint32_t av_sq_end(const struct av_qp *qp)
{
	return unlikely(qp->chaos) ? qp->steps.end : qp->sq.posted;
}

/*
 * The request with this count, from av_sq_oldest on. NULL if it is not posted, or must wait for
 * those before it because the device runs it itself; transmit is called when that changes.
 */
struct av_wqe *av_sq_peek(struct av_qp *qp, uint32_t count);
/* Completes the oldest request. With a cause it fails, and the QP with it: halt is called. */
void av_sq_complete(struct av_qp *qp, const struct av_cause *cause);
/* Runs the send queue again by then at the latest, and whenever its CQ is polled in vain. */
void av_sq_stall(struct av_qp *qp, uint64_t deadline);
void av_sq_resume(struct av_qp *qp);

/*
 * A request's own buffers, checked against their keys. The copies make their own hazard section.
 * av_wr_locate runs inside the caller's: it gives the longest piece at offset, up to length, or one
 * with a NULL base if that memory is not plain and must be copied.
 */
bool av_wr_check(struct av_qp *qp, const struct ibv_send_wr *wr, bool writing,
		 struct av_cause *cause);
bool av_wr_copy_out(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t offset, void *to,
		    uint32_t length, struct av_cause *cause);
bool av_wr_copy_in(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t offset,
		   const void *from, uint32_t length, struct av_cause *cause);
bool av_wr_locate(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t offset, uint32_t length,
		  bool writing, struct iovec *piece, struct av_cause *cause);

/* The operation of an atomic request, and the storing of its result. */
struct av_atomic av_wr_atomic(const struct ibv_send_wr *wr);
bool av_wr_store_result(struct av_qp *qp, const struct ibv_send_wr *wr, uint64_t old_value,
			struct av_cause *cause);
