/*
 * A QP's state on the local link, and the steps of a request.
 *
 * A step returns false with a cause, or with none if the target has changed meanwhile. The request
 * is then run again from the top: it checks everything anew, and takes up its claim and its
 * progress.
 */
#pragma once

#include "device/request.h"
#include "link/local/remote.h"

#define AV_DATAGRAM_REMOTES 16
#define AV_STARVED_TARGETS 256

/* What an adapter would not have waited for. */
struct av_local_overtime {
	enum av_cause_code code; /* AV_NO_CAUSE if nothing */
	uint64_t waited, hardware_time;
};

/* The oldest request's wait. It begins anew when its kind changes. */
struct av_local_wait {
	enum av_need need;
	enum av_cause_code kind;
	uint64_t since, next_nudge;
	uint64_t hardware_time, engine_time, spin; /* its limits */
	struct av_allowance program;
	struct av_local_overtime forgiven;
	uint32_t look; /* for av_remote_has_looked */
	unsigned rounds;
	bool looked, reported;
};

/* What only a UD QP needs for its waits. */
struct av_datagram_waits {
	struct av_allowance engine; /* part of the oldest request's wait */
	/* By a hash, the targets that a datagram has waited for in vain. */
	uint32_t starved[AV_STARVED_TARGETS];
};

/* A bounce buffer that is with the target's engine. */
struct av_local_copy {
	struct av_bounce_buffer *buffer;
	struct av_peer *peer;
	uint32_t length;     /* of its first piece, which is the oldest request's */
	bool ends_request;   /* then any further pieces are the WRITEs behind that request */
	uint64_t give_up_at; /* on the engine, if CMA can do it too */
};

struct av_local_qp {
	bool fast; /* the last request found nothing that the fast path would have to check */
	bool fast_fetches;  /* nor for READs and atomics */
	bool unplaced;      /* payloads up to last_carried may still be in the completion ring */
	bool engine_silent; /* the target's engine was given up on, and has not answered since */
	bool left_payloads; /* a DCI has once left a target while unplaced was set */
	bool returning;     /* so the ring of its new target may hold some of them */
	uint16_t source_lid;
	uint32_t last_carried;
	av_range_id carried_range; /* where that payload goes, to be charged for it; or 0 */
	uint32_t doubted_key;
	uint32_t served_ahead;            /* WRITEs that took effect along with an earlier one */
	struct av_entry_head plain_entry; /* while fast: for a SEND with no options */
	uint16_t other_count, next_evicted;
	struct av_remote target;
	struct av_remote
		*queue; /* whose receives and memory the request uses: target, or an XRC SRQ */
	struct av_datagram_waits *datagrams; /* NULL unless it is UD */

	/* The oldest request. */
	uint32_t moved;          /* bytes; for a multicast, how far the table has been served */
	uint32_t incarnation;    /* of the queue to which moved, claim and remote_copy belong */
	bool invalidated;        /* it has killed the key that it names */
	struct av_cause refusal; /* one that the target keeps to itself */
	struct {
		bool held;
		uint32_t slot, srq_number;
		av_member_id owner;
	} claim;
	struct av_local_copy remote_copy;
	struct av_local_wait wait;

	struct {
		uint32_t count, retired;
		uint64_t last;
	} fetches; /* READs and atomics that hardware would have had in flight together */

	struct av_remote others[]; /* the XRC SRQ, or the latest targets of UD or DC */
};

static inline struct av_local_qp *av_local_qp(const struct av_qp *qp)
{
	return qp->link_state;
}

/* execute.c */
enum av_step av_local_execute(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length,
			      struct av_cause *cause);
void av_local_fail_responder(struct av_qp *qp, const struct av_cause *cause);
/* Gives back what the oldest request holds, and forgets its progress. */
void av_local_abandon(struct av_local_qp *connection);
/* Stores the PSN that the target expects next, if its QP still receives. Outside a section. */
void av_local_publish_psn(struct av_qp *qp);
void av_local_report(struct av_qp *qp, int kind, const struct ibv_send_wr *wr,
		     const struct av_cause *cause);

/* fast_path.c */
bool av_local_fast_path(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length);

/*
 * wait.c: after a failed step, whether to wait, to give up, or (AV_STEP_DONE) to try again at once.
 * *changes counts the failures without a cause, from 0.
 */
enum av_step av_local_wait(struct av_qp *qp, struct av_remote *remote, const struct ibv_send_wr *wr,
			   unsigned *changes, struct av_cause *cause);
/* The request has ended. --check warns if only a tolerance has let it succeed. */
void av_local_end_wait(struct av_qp *qp, const struct ibv_send_wr *wr, bool succeeded);

/* At RTR: gets from the target's engine what a first request will need of it. */
void av_local_introduce(struct av_remote *remote, uint32_t number);

/* transfer.c. The admitted range holds the bytes of the message from offset on. */
bool av_local_transfer(struct av_qp *qp, const struct ibv_send_wr *wr,
		       const struct av_admission *admission, uint32_t offset,
		       struct av_cause *cause);
bool av_local_atomic(struct av_qp *qp, const struct ibv_send_wr *wr,
		     const struct av_admission *admission, uint64_t *old_value,
		     struct av_cause *cause);
/* Whether all of the range is mapped here. */
bool av_local_is_mapped(struct av_remote *remote, const struct av_admission *admission);

/* bounce.c */
void av_local_drop_remote_copy(struct av_local_qp *connection);
/* Whether the target's engine has carried out the oldest request. Ask no more once it has. */
bool av_local_was_served(struct av_local_qp *connection, uint64_t *old_value);

/* message.c: requests that take a receive. */
bool av_local_claim(struct av_qp *qp, struct av_cause *cause);
void av_local_hold_claim(struct av_local_qp *connection, uint32_t slot);
void av_local_announce_limit(const struct av_remote *remote);
bool av_local_send(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length,
		   const struct av_target *target, struct av_cause *cause);
/* Completes the claimed receive. payload is NULL if the bytes are in place. */
bool av_local_complete_receive(struct av_qp *qp, const struct av_entry_head *head,
			       const struct av_buffers *payload, struct av_cause *cause);
/* Keeps bytes that go straight to memory from overtaking payloads that are still in the completion
 * ring. */
bool av_local_await_placement(struct av_local_qp *connection, struct av_cause *cause);

/* dc.c */
void av_local_retarget(struct av_qp *qp);
/* Makes av_local_await_placement wait for what the DCI sent to this target before it left. */
bool av_local_recall_payloads(struct av_local_qp *connection, struct av_cause *cause);

/* datagram.c */
enum av_step av_local_send_datagram(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length,
				    struct av_cause *cause);

static inline bool av_route_refuse(const struct av_route *route, struct av_cause *cause)
{
	const union ibv_gid *gid = &route->attr.grh.dgid;
	bool global = route->attr.is_global;

	return av_refuse(cause, NO_ROUTE, route->attr.dlid,
			 global ? be64toh(gid->global.subnet_prefix) : 0,
			 global ? be64toh(gid->global.interface_id) : 0, route->attr.port_num);
}

AV_INLINE struct av_entry_head av_entry_for(const struct av_qp *qp, const struct av_remote *queue,
					    const struct ibv_send_wr *wr, uint32_t length,
					    uint32_t slot)
{
	static const uint8_t flags[] = {
		[IBV_WR_RDMA_WRITE_WITH_IMM] = AV_ENTRY_WRITE | AV_ENTRY_WITH_IMM,
		[IBV_WR_SEND_WITH_IMM] = AV_ENTRY_WITH_IMM,
		[IBV_WR_SEND_WITH_INV] = AV_ENTRY_WITH_INV,
	};
	const struct av_local_qp *connection = av_local_qp(qp);

	return (struct av_entry_head){
		.number = queue->number,
		.incarnation = queue->incarnation,
		.slot = slot,
		.length = length,
		.immediate = wr->opcode == IBV_WR_SEND ? 0 : wr->imm_data,
		.other = queue == &connection->target ? queue->srq_number
						      : connection->target.number,
		.source_lid = connection->source_lid,
		.sl = qp->attr.ah_attr.sl,
		.flags = flags[wr->opcode] |
			 (wr->send_flags & IBV_SEND_SOLICITED ? AV_ENTRY_SOLICITED : 0),
	};
}
