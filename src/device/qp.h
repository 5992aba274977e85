/* Queue pairs: their life, their states, and posting. */
#pragma once

#include "device/record.h"
#include "device/region.h"
#include "device/rq.h"
#include "device/timing.h"
#include "device/transport.h"
#include "memory/access/copy.h"
#include "memory/access/speculative.h"
#include "os/engine.h"

/* Opcodes beyond libibverbs', for APIs that build their own requests. */
#define AV_WR_NOP ((enum ibv_wr_opcode)28)
#define AV_WR_FAIL ((enum ibv_wr_opcode)29) /* fails in its turn, with av_extended_wr.cause */
#define AV_WR_MASKED_ATOMIC ((enum ibv_wr_opcode)30) /* wr.atomic gives the address and the key */

struct av_extended_wr {
	struct ibv_send_wr wr;
	union {
		struct av_atomic atomic;
		const struct av_cause *cause; /* read only while it is posted */
	};
};

/* A request that could not finish at once. It owns copies of all that wr points to. */
struct av_wqe {
	union {
		struct ibv_send_wr wr;
		struct av_extended_wr extended;
	};
	uint32_t length;
	struct av_schedule schedule;
	const void *site;
	uint64_t link_data[2];          /* zero when posted */
	struct av_cause deferred_error; /* set if it is bound to fail */
};

struct av_sq {
	uint32_t posted, completed; /* counts of requests; those between them are in the ring */
	_Atomic uint32_t retired;   /* slots given back by polling */
	uint32_t signalled;         /* the count just after the last completion entry */
	uint32_t held; /* the last so many that count as completed still wait for AV_COMPLETES */
	uint32_t capacity, mask, stride;
	uint32_t drain_at; /* in SQD: the first request that must wait */
	bool draining;
	bool stalled;       /* the QP is on its CQ's list */
	bool stall_renewed; /* by the run that is going on */
	char *ring;
};

struct av_qp {
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
		char room[sizeof(struct ibv_qp_ex) + 64];
	};
	/* These change only on the control path, and fill the line that the program reads. */
	struct av_list groups; /* multicast */
	struct av_xrcd *xrcd;
	struct av_peer *opened_in; /* for a handle from av_qp_open: the QP's process */

	AV_OWN_LINE struct av_lock lock; /* the send side, the state and the link's state */
	_Atomic enum ibv_qp_state state;
	enum ibv_qp_type type; /* as ibv.qp_type, but it tells the two kinds of DC QP apart */
	bool signal_all;
	bool blocks_own_multicast;
	bool self_retiring; /* slots return on completion, not on polling */
	uint32_t pd_number;
	uint32_t opcodes;           /* a bit for each that its transport allows */
	const struct av_link *link; /* from RTR on; for UD the local link */
	void *link_state;
	/* The link's fast path, while the QP is in RTS and nothing watches its requests. */
	bool (*fast_path)(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length);
	struct av_speculative_entry speculative; /* of the fast path's section */
	struct av_sq sq;
	struct av_local_cache local;
	struct av_record *record;
	struct ibv_qp_attr attr;    /* cap is as granted; a link may advance sq_psn */
	const struct av_port *port; /* from INIT on */
	struct av_route route;
	uint64_t dc_key; /* that a DCT demands, or that a DCI presents */

	/* Of what has completed. The first includes the second. */
	_Atomic uint64_t request_bytes, read_bytes, received_bytes;
	struct av_timer timer;
	struct av_list stalled_node;
	_Atomic bool in_transit;     /* on hardware the oldest request would have left */
	bool opened;                 /* a handle from av_qp_open, with no queue behind it */
	_Atomic bool failed;         /* it is in ERR, and the program did not ask for that */
	bool receive_failed;         /* under the receive CQ's lock: what arrives later is void */
	uint32_t failed_incarnation; /* the one that ended when it last entered ERR */
	struct av_rq *receives;      /* own_rq, the SRQ's, or NULL */
	struct av_chaos_qp *chaos;   /* NULL without --chaos */
	struct {
		uint32_t oldest, end;
	} steps; /* with it, the counts of what the link runs in place of requests */
	struct av_object object;
	AV_OWN_LINE struct av_rq own_rq;
};

#define av_qp(pointer) ((struct av_qp *)(pointer))

/* What a QP of type IBV_QPT_DRIVER is. */
struct av_dc_attr {
	enum ibv_qp_type type;
	uint64_t key;
};

struct av_qp_attr {
	/* Fields that comp_mask does not name are zero. The granted sizes are written back. */
	struct ibv_qp_init_attr_ex init;
	struct av_dc_attr dc;
	bool exact_sizes; /* the caller has rounded them already */
	bool self_retiring;
	void (*refill)(struct av_object *owner);
	void *provider;
};

static inline enum ibv_qp_type av_qp_attr_type(const struct av_qp_attr *attr)
{
	return attr->dc.type ? attr->dc.type : attr->init.qp_type;
}

struct av_qp *av_qp_create(struct av_context *context, struct av_qp_attr *attr);
struct av_qp *av_qp_open(struct av_context *context, const struct ibv_qp_open_attr *attr);
int av_qp_modify(struct av_qp *qp, const struct ibv_qp_attr *attr, int mask);
int av_qp_query(struct av_qp *qp, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init);
int av_qp_destroy(struct av_qp *qp);

int av_qp_attach(struct av_qp *qp, const union ibv_gid *group, uint16_t lid);
int av_qp_detach(struct av_qp *qp, const union ibv_gid *group, uint16_t lid);

/* These fit ibv_context_ops, and note their caller as the site. */
int av_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int av_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);

/* With all_or_none, a chain with one bad request posts nothing, as ibv_wr_complete demands. */
int av_qp_post(struct av_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr,
	       const void *site, bool all_or_none);

int av_qp_post_receive(struct av_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr,
		       const void *site);

/* A QP of ours by number, kept alive until av_qp_put. */
static inline struct av_qp *av_qp_get(uint32_t number)
{
	struct av_object *object = av_record_get(number, AV_QP);

	return object ? av_container(object, struct av_qp, object) : NULL;
}

static inline void av_qp_put(struct av_qp *qp)
{
	av_record_put(qp->ibv.qp_num);
}

static inline av_port_id av_qp_port_id(const struct av_qp *qp)
{
	return qp->port ? qp->port->id : 0;
}

static inline bool av_qp_is_reliable(const struct av_qp *qp)
{
	return av_transport_type(qp->type)->reliable;
}

static inline bool av_qp_is_datagram(const struct av_qp *qp)
{
	return !av_transport_type(qp->type)->connected;
}

/* Whether each of its messages has an address handle. */
static inline bool av_qp_takes_addresses(const struct av_qp *qp)
{
	return av_qp_is_datagram(qp) || qp->type == AV_QPT_DCI;
}

/* Moves to ERR and flushes, with the QP's lock held. The second only if its record says ERR. */
void av_qp_enter_error(struct av_qp *qp);
void av_qp_notice_failure(struct av_qp *qp);
