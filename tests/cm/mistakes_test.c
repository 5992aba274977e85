/* The mistakes from public bug reports that need rdma_cm. The first process connects. */
#include <pthread.h>
#include <rdma/rdma_verbs.h>

#include "common.h"
#include "diag/explained.h"

static uint64_t message;

static void post_message_receive(struct rdma_cm_id *id)
{
	assert_ok(rdma_post_recv(id, NULL, &message, sizeof(message),
				 rdma_reg_msgs(id, &message, sizeof(message))));
}

static void accept_then_receive(struct peer *peer, bool wrong, uint8_t rnr_retry)
{
	struct rdma_cm_id *listener = listen_on(host(), RDMA_PS_TCP, 1);

	barrier(peer);
	struct rdma_cm_id *id = await_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST).cm.id;

	add_qp(id);
	if (!wrong)
		post_message_receive(id);
	assert_ok(rdma_accept(id, &(struct rdma_conn_param){.rnr_retry_count = rnr_retry}));
	await_event(id->channel, RDMA_CM_EVENT_ESTABLISHED);
	barrier(peer);
	if (wrong)
		post_message_receive(id);
}

static struct rdma_cm_id *connect_and_send(struct peer *peer)
{
	barrier(peer);
	struct rdma_cm_id *id = connect_one(host());

	assert_ok(rdma_post_send(id, NULL, &message, sizeof(message), NULL,
				 IBV_SEND_INLINE | IBV_SEND_SIGNALED));
	return id;
}

MISTAKE(receive_posted_after_accept)
{
	if (!is_first(peer)) {
		accept_then_receive(peer, wrong, 0);
		return;
	}
	struct rdma_cm_id *id = connect_and_send(peer);

	expect_completion(id->send_cq, IF_WRONG(IBV_WC_RNR_RETRY_EXC_ERR));
	expect_if_wrong("error[no-receive]", "had no receive posted");
	expect_if_wrong("error[no-receive]", "rnr_retry is 0");
	barrier(peer);
}

MISTAKE(receive_posted_long_after_accept)
{
	if (!is_first(peer)) {
		accept_then_receive(peer, wrong, 7);
		return;
	}
	struct rdma_cm_id *id = connect_and_send(peer);

	expect_if_wrong("warning[no-receive]", "on QP 0x%06x is still waiting", id->qp->qp_num);
	expect_if_wrong("warning[no-receive]", "(pid %d", peer->pid);
	barrier(peer);
	expect_completion(id->send_cq, IBV_WC_SUCCESS);
}

static void *destroy_later(void *id)
{
	destroy_id(id);
	return NULL;
}

MISTAKE(cm_event_not_acknowledged)
{
	struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);
	struct rdma_cm_event *event;
	pthread_t destroyer;

	if (!is_first(peer))
		return;
	assert_ok(rdma_resolve_addr(id, NULL, address(host(), PORT), 1000));
	assert_ok(rdma_get_cm_event(id->channel, &event));
	if (!wrong)
		assert_ok(rdma_ack_cm_event(event));
	assert_ok(pthread_create(&destroyer, NULL, destroy_later, id));
	expect_if_wrong("warning[cm-unacknowledged]", "rdma_destroy_id");
	expect_if_wrong("warning[cm-unacknowledged]", "The id has delivered 1,");
	if (wrong)
		assert_ok(rdma_ack_cm_event(event));
	assert_ok(pthread_join(destroyer, NULL));
}
