/* One end of an RC connection, behind whichever API. The two ends need not use the same. */
#pragma once

#include "soak/session.h"
#include "support/model.h"

#define QUEUE_DEPTH (2 * CHAIN)

struct end {
	const struct adapter *adapter;
	struct session *session;
	struct region region; /* open fills in all but memory */
	size_t size;
	struct card local, remote;
	struct endpoint e; /* for those that stand on libibverbs */
	struct ibv_mr *mr; /* likewise */
	bool armed;        /* likewise */
	void *state;
};

struct adapter {
	enum add_count add_count;
	void (*open)(struct end *end);
	bool (*connect)(struct end *end); /* false if the peer has gone */
	void (*post_requests)(struct end *end, struct ibv_send_wr *chain);
	void (*post_receives)(struct end *end, struct ibv_recv_wr *chain);
	/* A target's receive, or a requester's request. Gives wr_id and status, and what an arrival
	 * has. */
	bool (*poll)(struct end *end, struct ibv_wc *wc);
	void (*halt)(struct end *end);     /* to ERR */
	void (*withdraw)(struct end *end); /* the memory; once, before close */
	void (*close)(struct end *end);
};

extern const struct adapter verbs_adapter, builders_adapter, xrc_adapter, cm_adapter, rings_adapter,
	devx_adapter, kernel_adapter;

#define SOAK_SETUP(...)                                                                        \
	SETUP(.size = 4096, .depth = QUEUE_DEPTH, .sges = MAX_SGES, .inline_size = MAX_INLINE, \
	      .cq_size = 4 * QUEUE_DEPTH, .gid_index = IPV4_GID, .mtu = IBV_MTU_4096,          \
	      .rnr_timer = 12, .psn = random_below(1 << 24), __VA_ARGS__)

/* The steps that the adapters on libibverbs share. */
void verbs_open_as(struct end *end, struct setup setup);
void verbs_register(struct end *end);
bool verbs_connect(struct end *end);
void verbs_post(struct end *end, struct ibv_send_wr *chain);
void verbs_post_receives(struct end *end, struct ibv_recv_wr *chain);
bool verbs_poll(struct end *end, struct ibv_wc *wc);
void verbs_halt(struct end *end);
void verbs_withdraw(struct end *end);
void verbs_close(struct end *end);

static inline struct ibv_cq *cq_of(const struct end *end)
{
	return end->session->is_target ? end->e.recv_cq : end->e.send_cq;
}
