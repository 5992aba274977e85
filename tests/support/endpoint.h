/*
 * One end of a connection, on the public libibverbs API. Each helper fails the case on an error.
 * The macros take the fields of a structure as named arguments: connect_to(peer, .rnr_retry = 0).
 */
#pragma once

#include <infiniband/verbs.h>

#include "support/harness.h"

#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define FULL_ACCESS (IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS)
#define DEFAULT_QKEY 0x11223344
#define GRH_BYTES 40
#define MAX_SGES 32

struct endpoint;

struct setup {
	enum ibv_qp_type type;         /* XRC_SEND connects to XRC_RECV, which has an SRQ */
	const struct endpoint *beside; /* share its context, PD, CQs, SRQ and region */
	size_t size;                   /* of the buffer */
	unsigned access, qp_access;
	uint32_t depth, sges, inline_size, cq_size;
	uint64_t send_ops; /* if not 0, for ibv_wr_* */
	bool with_srq, with_channel, signal_all;
	uint8_t device, port, gid_index; /* device is an index in the list */
	bool global;                     /* always, on Ethernet */
	enum ibv_mtu mtu;
	uint32_t psn, qkey;
	uint8_t timeout, retry_count, rnr_retry, rnr_timer, reads, dest_reads;
	enum ibv_qp_state state; /* where connect_to stops */
};

/* Stands for index 0, or with --net for that of the IPv4 address. */
#define USUAL_GID UINT8_MAX

/* Eight tries of 4.3 s: no timeout on a loaded machine. Tests of silence add SHORT_TIMEOUT. */
#define SETUP(...)                                  \
	((struct setup){.type = IBV_QPT_RC,         \
			.size = 1 << 16,            \
			.access = FULL_ACCESS,      \
			.qp_access = REMOTE_ACCESS, \
			.depth = 64,                \
			.sges = 4,                  \
			.inline_size = 64,          \
			.cq_size = 256,             \
			.port = 1,                  \
			.gid_index = USUAL_GID,     \
			.mtu = IBV_MTU_1024,        \
			.psn = 0x123456,            \
			.qkey = DEFAULT_QKEY,       \
			.timeout = 20,              \
			.retry_count = 7,           \
			.rnr_retry = 7,             \
			.rnr_timer = 1,             \
			.reads = 16,                \
			.dest_reads = 16,           \
			.state = IBV_QPS_RTS,       \
			__VA_ARGS__})
#define SHORT_TIMEOUT .timeout = 10, .retry_count = 1

/* What one end tells the other. */
struct card {
	union ibv_gid gid;
	uint64_t address;
	uint32_t rkey, qpn, psn, srqn;
	uint16_t lid;
};

struct endpoint {
	struct setup setup;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel; /* of both CQs */
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_xrcd *xrcd;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_qp_cap cap; /* as granted */
	struct ibv_ah *ah;     /* UD, from RTR on */
	struct ibv_mr *mr;
	uint8_t *buffer; /* zeroed whole pages */
	struct card local, remote;
	struct endpoint *next;
};

struct ibv_context *open_device(void);
struct ibv_context *open_nth_device(unsigned index);
struct ibv_mr *register_memory(struct ibv_pd *pd, void *start, size_t length, unsigned access);

/* An endpoint whose QP is in RESET. */
#define open_endpoint(...) open_endpoint_as(SETUP(__VA_ARGS__))
struct endpoint *open_endpoint_as(struct setup setup);
/* The same in the caller's memory, for one that makes them without end. */
void init_endpoint(struct endpoint *e, struct setup setup);
/* Optional. Skips members that are NULL. */
void close_endpoint(struct endpoint *e);

/* Both processes call these; they end in a barrier. */
#define connect_to(peer, ...) connect_endpoint(peer, open_endpoint(__VA_ARGS__))
struct endpoint *connect_endpoint(struct peer *peer, struct endpoint *e);
/* Connects two endpoints of one process. */
void connect_locally(struct endpoint *a, struct endpoint *b);

/* The path to e->remote. */
struct ibv_ah_attr path_of(const struct endpoint *e);
/* Fills attributes for the step to INIT, RTR or RTS, and returns their mask. */
int transition_to(const struct endpoint *e, enum ibv_qp_state state,
		  struct ibv_qp_attr *attributes);
/* Takes each step from RESET, INIT or RTR up to state. */
void advance_to(struct endpoint *e, enum ibv_qp_state state);
/* One step that needs no attribute: to RESET, ERR, SQD, or back to RTS. */
void force_state(struct ibv_qp *qp, enum ibv_qp_state state);
enum ibv_qp_state state_of(struct ibv_qp *qp);

/* A work request with one scatter entry. */
struct request {
	enum ibv_wr_opcode opcode;
	uint64_t id;
	void *local;
	uint32_t length, lkey;
	uint64_t remote;
	uint32_t rkey;
	unsigned flags;
	uint32_t immediate; /* as on the wire, or the key to invalidate */
	uint64_t compare_add, swap;
	uint32_t qpn, qkey, srqn;
	struct ibv_ah *ah;
};

/* By default, 8 signalled bytes between the starts of the two buffers. */
#define REQUEST(e, operation, ...)                       \
	((struct request){.opcode = (operation),         \
			  .local = (e)->buffer,          \
			  .length = 8,                   \
			  .lkey = (e)->mr->lkey,         \
			  .remote = (e)->remote.address, \
			  .rkey = (e)->remote.rkey,      \
			  .flags = IBV_SEND_SIGNALED,    \
			  .qpn = (e)->remote.qpn,        \
			  .qkey = DEFAULT_QKEY,          \
			  .srqn = (e)->remote.srqn,      \
			  .ah = (e)->ah,                 \
			  __VA_ARGS__})

/* try_post(e, IBV_WR_SEND, .length = 100) returns an errno; post expects none. */
#define try_post(e, ...) post_request(e, REQUEST(e, __VA_ARGS__))
#define post(e, ...) assert_ok(try_post(e, __VA_ARGS__))
/* Posts, and returns the completion, which must have the status. */
#define perform(e, status, ...) (post(e, __VA_ARGS__), expect_completion((e)->send_cq, status))
int post_request(const struct endpoint *e, struct request request);
/* For chains: fills wr and sge, and posts nothing. */
void build_request(const struct endpoint *e, struct request request, struct ibv_send_wr *wr,
		   struct ibv_sge *sge);

/* Posts a chain through ibv_wr_*, on a QP made with send_ops. Returns an errno. */
int post_by_builders(struct ibv_qp *qp, const struct ibv_send_wr *chain);

#define RC_SEND_OPS                                                                       \
	(IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE | \
	 IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ |                  \
	 IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD)

/* By default, the whole buffer; on the SRQ if there is one. */
#define try_post_receive(e, ...) \
	post_receive_request(e, REQUEST(e, IBV_WR_SEND, .length = (e)->setup.size, __VA_ARGS__))
#define post_receive(...) assert_ok(try_post_receive(__VA_ARGS__))
int post_receive_request(const struct endpoint *e, struct request request);

struct ibv_wc next_completion(struct ibv_cq *cq);
struct ibv_wc expect_completion(struct ibv_cq *cq, enum ibv_wc_status status);
/* Returns the event, already acknowledged. */
struct ibv_async_event expect_event(struct ibv_context *context, enum ibv_event_type type);
/* Waits for a completion event, acknowledges it and returns its CQ. */
struct ibv_cq *next_notification(struct ibv_comp_channel *channel);

/* These watch for QUIET_MS. */
#define QUIET_MS 20
void expect_no_completion(struct ibv_cq *cq);
void expect_no_event(struct ibv_context *context);
