/* Ends on libibverbs: either way of posting, RC and XRC. */
#include "soak/adapter.h"

void verbs_register(struct end *end)
{
	end->mr = register_memory(end->e.pd, end->region.memory, end->size,
				  FULL_ACCESS | (random_below(8) ? 0 : IBV_ACCESS_ON_DEMAND));
	end->region.iova = (uintptr_t)end->region.memory;
	end->region.lkey = end->mr->lkey;
	end->region.rkey = end->mr->rkey;
}

void verbs_open_as(struct end *end, struct setup setup)
{
	setup.timeout = timeout_of(end->session);
	setup.device = random_below(DEVICES);
	init_endpoint(&end->e, setup);
	advance_to(&end->e, IBV_QPS_INIT);
	verbs_register(end);
	end->local = end->e.local;
}

static void open_plain(struct end *end)
{
	verbs_open_as(end, SOAK_SETUP(.with_channel = random_below(2)));
}

static void open_for_builders(struct end *end)
{
	verbs_open_as(end, SOAK_SETUP(.with_channel = random_below(2), .send_ops = RC_SEND_OPS));
}

static void open_xrc(struct end *end)
{
	verbs_open_as(end, SOAK_SETUP(.type = end->session->is_target ? IBV_QPT_XRC_RECV
								      : IBV_QPT_XRC_SEND));
}

bool verbs_connect(struct end *end)
{
	end->e.remote = end->remote;
	advance_to(&end->e, IBV_QPS_RTS);
	return true;
}

void verbs_post(struct end *end, struct ibv_send_wr *chain)
{
	struct ibv_send_wr *bad;

	for (struct ibv_send_wr *wr = chain; wr; wr = wr->next)
		wr->qp_type.xrc.remote_srqn = end->remote.srqn;
	assert_ok(end->e.setup.send_ops ? post_by_builders(end->e.qp, chain)
					: ibv_post_send(end->e.qp, chain, &bad));
}

void verbs_post_receives(struct end *end, struct ibv_recv_wr *chain)
{
	struct ibv_recv_wr *bad;

	assert_ok(end->e.srq ? ibv_post_srq_recv(end->e.srq, chain, &bad)
			     : ibv_post_recv(end->e.qp, chain, &bad));
}

static bool take(struct end *end, struct ibv_wc *wc)
{
	int count = ibv_poll_cq(cq_of(end), 1, wc);

	assert_in_range(count, 0, 1);
	return count;
}

/* Once armed, the CQ is left alone until its event comes, so that a lost wake-up is a hang. */
bool verbs_poll(struct end *end, struct ibv_wc *wc)
{
	if (end->armed) {
		if (!await_briefly(end->e.channel->fd))
			return false;
		assert_ptr_equal(next_notification(end->e.channel), cq_of(end));
		end->armed = false;
	}
	if (take(end, wc))
		return true;
	if (!end->e.channel)
		return false;
	assert_ok(ibv_req_notify_cq(cq_of(end), 0));
	end->armed = !take(end, wc);
	return !end->armed;
}

void verbs_halt(struct end *end)
{
	force_state(end->e.qp, IBV_QPS_ERR);
}

void verbs_withdraw(struct end *end)
{
	assert_ok(ibv_dereg_mr(end->mr));
}

void verbs_close(struct end *end)
{
	close_endpoint(&end->e);
}

#define ADAPTER(add_count, open)                                                             \
	{                                                                                    \
		add_count, open, verbs_connect, verbs_post, verbs_post_receives, verbs_poll, \
			verbs_halt, verbs_withdraw, verbs_close                              \
	}

const struct adapter verbs_adapter = ADAPTER(COUNTER_VERBS, open_plain);
const struct adapter builders_adapter = ADAPTER(COUNTER_BUILDERS, open_for_builders);
const struct adapter xrc_adapter = ADAPTER(COUNTER_XRC, open_xrc);
