/*
 * Mistakes from public bug reports. Each gets hardware's status and an explanation with its values;
 * each corrected twin prints nothing. The first process is the requester.
 */
#include <arpa/inet.h>
#include <inttypes.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "diag/explained.h"

#define SIZE 65536U

MISTAKE(qp_lacks_remote_write, .each = EACH_MEMORY)
{
	struct endpoint *e =
		connect_to(peer, .qp_access = wrong ? IBV_ACCESS_REMOTE_READ : REMOTE_ACCESS);

	if (!is_first(peer))
		return;
	perform(e, IF_WRONG(IBV_WC_REM_INV_REQ_ERR), IBV_WR_RDMA_WRITE, .id = 7);
	expect_if_wrong("error[qp-access]",
			"RDMA WRITE (wr_id 7) on QP 0x%06x failed with IBV_WC_REM_INV_REQ_ERR",
			e->local.qpn);
	expect_if_wrong("error[qp-access]", "QP 0x%06x (pid %d, ", e->remote.qpn, peer->pid);
	expect_if_wrong("error[qp-access]", "qp_access_flags are REMOTE_READ.");
	expect_if_wrong("error[qp-access]", "rkey 0x%x does allow it", e->remote.rkey);
}

MISTAKE(address_through_htonl)
{
	struct endpoint *e = connect_to(peer);
	uint64_t address = wrong ? ntohl(htonl((uint32_t)e->remote.address)) : e->remote.address;

	if (!is_first(peer))
		return;
	perform(e, IF_WRONG(IBV_WC_REM_ACCESS_ERR), IBV_WR_RDMA_WRITE, .remote = address);
	expect_if_wrong("error[rkey-range]", "%u bytes at 0x%" PRIx64, SIZE, e->remote.address);
	expect_if_wrong("error[rkey-range]", "looks cut to 32 bits");
}

MISTAKE(rkey_swapped)
{
	struct endpoint *e = connect_to(peer);

	if (!is_first(peer))
		return;
	perform(e, IF_WRONG(IBV_WC_REM_ACCESS_ERR), IBV_WR_RDMA_READ,
		.rkey = wrong ? __builtin_bswap32(e->remote.rkey) : e->remote.rkey);
	expect_if_wrong("error[rkey-unknown]", "swapped it is 0x%x, which is a valid key",
			e->remote.rkey);
}

MISTAKE(lkey_advertised)
{
	struct endpoint *e = connect_to(peer);
	uint32_t key = (uint32_t)exchange_number(peer, wrong ? e->mr->lkey : e->mr->rkey);

	if (!is_first(peer))
		return;
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .rkey = key);
	expect_if_wrong("warning[lkey-as-rkey]", "0x%x is the lkey", key);
	expect_if_wrong("warning[lkey-as-rkey]", "its rkey is 0x%x", e->remote.rkey);
}

MISTAKE(write_overruns)
{
	struct endpoint *e = connect_to(peer);

	if (!is_first(peer))
		return;
	perform(e, IF_WRONG(IBV_WC_REM_ACCESS_ERR), IBV_WR_RDMA_WRITE, .length = SIZE,
		.remote = e->remote.address + wrong);
	expect_if_wrong("error[rkey-range]", "%u bytes at 0x%" PRIx64 " are not", SIZE,
			e->remote.address + 1);
	expect_if_wrong("error[rkey-range]", "is %u bytes at 0x%" PRIx64, SIZE, e->remote.address);
	expect_if_wrong("error[rkey-range]", "end by 1 byte.");
}

MISTAKE(region_deregistered_first)
{
	struct endpoint *e = connect_to(peer);

	if (!is_first(peer) && wrong)
		assert_ok(ibv_dereg_mr(e->mr));
	barrier(peer);
	if (!is_first(peer))
		return;
	perform(e, IF_WRONG(IBV_WC_REM_ACCESS_ERR), IBV_WR_RDMA_WRITE);
	expect_if_wrong("error[rkey-unknown]",
			"%u bytes at 0x%" PRIx64 ", but that region was deregistered", SIZE,
			e->remote.address);
	expect_if_wrong("error[rkey-unknown]", "s ago.");
}

MISTAKE(read_without_local_write)
{
	struct endpoint *e = connect_to(peer, .access = is_first(peer) && wrong ? 0 : FULL_ACCESS);
	struct ibv_send_wr wrs[4], *bad;
	struct ibv_sge sges[4];

	if (!is_first(peer))
		return;
	for (int i = 0; i < 4; i++) {
		build_request(e, REQUEST(e, IBV_WR_RDMA_READ), &wrs[i], &sges[i]);
		wrs[i].next = i < 3 ? &wrs[i + 1] : NULL;
	}
	assert_ok(ibv_post_send(e->qp, wrs, &bad));
	for (int i = 0; i < 4; i++)
		expect_completion(e->send_cq,
				  IF_WRONG(i ? IBV_WC_WR_FLUSH_ERR : IBV_WC_LOC_PROT_ERR));
	expect_if_wrong("error[lkey-access]", "needs LOCAL_WRITE");
	expect_if_wrong("note[flushed]", "3 requests on QP 0x%06x", e->local.qpn);
	assert_int_equal(count_messages(""), wrong ? 2 : 0);
}

MISTAKE(receive_posted_late)
{
	struct endpoint *e = connect_to(peer, .rnr_retry = 0);

	if (!is_first(peer) && !wrong)
		post_receive(e);
	barrier(peer);
	if (!is_first(peer))
		return;
	perform(e, IF_WRONG(IBV_WC_RNR_RETRY_EXC_ERR), IBV_WR_SEND);
	expect_if_wrong("error[no-receive]", "had no receive posted");
	expect_if_wrong("error[no-receive]", "rnr_retry is 0");
}

MISTAKE(receive_never_posted)
{
	struct endpoint *e = connect_to(peer);

	if (is_first(peer)) {
		post(e, IBV_WR_SEND);
		expect_if_wrong("warning[no-receive]", "on QP 0x%06x is still waiting",
				e->local.qpn);
		expect_if_wrong("warning[no-receive]", "QP 0x%06x (pid %d", e->remote.qpn,
				peer->pid);
		expect_no_completion(e->send_cq);
	}
	barrier(peer);
	if (is_first(peer))
		expect_completion(e->send_cq, IBV_WC_SUCCESS);
	else
		post_receive(e);
}

static void write_to_lost_peer(struct peer *peer, struct endpoint *e, bool wrong,
			       const char *headline, const char *text)
{
	barrier(peer);
	if (!is_first(peer))
		return;
	perform(e, IF_WRONG(IBV_WC_RETRY_EXC_ERR), IBV_WR_RDMA_WRITE);
	expect_if_wrong(headline, "QP 0x%06x (pid %d", e->remote.qpn, peer->pid);
	expect_if_wrong(headline, "%s", text);
}

/* Long enough for the peer to answer the first contact on a busy machine. */
#define TIMEOUT .timeout = wrong ? 15 : 20, .retry_count = 1

MISTAKE(peer_destroyed_its_qp)
{
	struct endpoint *e = connect_to(peer, TIMEOUT);

	if (!is_first(peer) && wrong)
		assert_ok(ibv_destroy_qp(e->qp));
	write_to_lost_peer(peer, e, wrong, "error[peer-destroyed]", "has been destroyed");
}

MISTAKE(peer_in_init)
{
	struct endpoint *e = connect_to(
		peer, TIMEOUT, .state = !is_first(peer) && wrong ? IBV_QPS_INIT : IBV_QPS_RTS);

	write_to_lost_peer(peer, e, wrong, "error[peer-state]", "is in INIT");
}

MISTAKE(peer_in_err)
{
	struct endpoint *e = connect_to(peer, TIMEOUT);

	if (!is_first(peer) && wrong)
		force_state(e->qp, IBV_QPS_ERR);
	write_to_lost_peer(peer, e, wrong, "error[peer-state]", "is in ERR");
}

static void exit_when_told(struct peer *parent)
{
	connect_to(parent);
	barrier(parent);
}

MISTAKE(peer_exited)
{
	if (!is_first(peer))
		return;
	struct peer *target = spawn(exit_when_told);
	struct endpoint *e = connect_to(target, TIMEOUT);

	if (!wrong)
		perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	barrier(target);
	join(target);
	if (wrong)
		perform(e, IBV_WC_RETRY_EXC_ERR, IBV_WR_RDMA_WRITE);
	expect_if_wrong("error[peer-exited]", "QP 0x%06x (pid %d", e->remote.qpn, target->pid);
}

TEST_PAIR(peer_was_killed)
{
	struct endpoint *e = connect_to(peer, SHORT_TIMEOUT);

	if (!is_first(peer))
		return;
	kill_peer(peer);
	perform(e, IBV_WC_RETRY_EXC_ERR, IBV_WR_RDMA_WRITE);
	expect_message("error[peer-exited]", "QP 0x%06x (pid %d", e->remote.qpn, peer->pid);
}

MISTAKE(peer_connected_to_replaced_qp)
{
	struct endpoint *old = connect_to(peer, TIMEOUT), *e = old;

	if (!is_first(peer))
		return;
	if (wrong) {
		e = open_endpoint(.beside = old, TIMEOUT);
		e->remote = old->remote;
		advance_to(e, IBV_QPS_RTS);
	}
	perform(e, IF_WRONG(IBV_WC_RETRY_EXC_ERR), IBV_WR_RDMA_WRITE);
	expect_if_wrong("error[peer-elsewhere]", "QP 0x%06x is connected to the target QP 0x%06x",
			e->local.qpn, e->remote.qpn);
	expect_if_wrong("error[peer-elsewhere]", "that is connected to QP 0x%06x", old->local.qpn);
}

MISTAKE(roce_without_grh, .env = "ANYVERBS_LINK=roce")
{
	struct endpoint *e = connect_to(peer, .state = IBV_QPS_INIT);
	struct ibv_qp_attr attr;
	int mask = transition_to(e, IBV_QPS_RTR, &attr);

	attr.ah_attr.is_global = !wrong;
	assert_int_equal(ibv_modify_qp(e->qp, &attr, mask), wrong ? EINVAL : 0);
	expect_if_wrong("error[grh-required]", "is_global is 0, but port 1");
}

MISTAKE(mask_bit_left_out)
{
	struct endpoint *e = connect_to(peer, .state = IBV_QPS_INIT);
	struct ibv_qp_attr attr;
	int mask = transition_to(e, IBV_QPS_RTR, &attr) & ~(wrong ? IBV_QP_MIN_RNR_TIMER : 0);

	assert_int_equal(ibv_modify_qp(e->qp, &attr, mask), wrong ? EINVAL : 0);
	expect_if_wrong("error[mask-missing]", "from INIT to RTR also needs IBV_QP_MIN_RNR_TIMER");
}

MISTAKE(never_signalled)
{
	struct endpoint *e = connect_to(peer);

	for (uint32_t i = 1; i < e->cap.max_send_wr; i++)
		post(e, IBV_WR_RDMA_WRITE, .flags = 0);
	if (wrong)
		post(e, IBV_WR_RDMA_WRITE, .flags = 0);
	else
		perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	assert_int_equal(try_post(e, IBV_WR_RDMA_WRITE, .flags = 0), wrong ? ENOMEM : 0);
	expect_if_wrong("error[sq-full]", "all %u slots", e->cap.max_send_wr);
	expect_if_wrong("error[sq-full]", "only when a signalled completion");
}

MISTAKE(inline_too_long)
{
	struct endpoint *e = connect_to(peer);
	uint32_t limit = e->cap.max_inline_data;

	assert_int_equal(
		try_post(e, IBV_WR_RDMA_WRITE, .flags = IBV_SEND_INLINE, .length = limit + wrong),
		wrong ? ENOMEM : 0);
	expect_if_wrong("error[inline-too-long]", "%u bytes, and the QP's max_inline_data is %u",
			limit + 1, limit);
}

MISTAKE(ud_receive_without_room)
{
	struct endpoint *e = connect_to(peer, .type = IBV_QPT_UD);

	if (!is_first(peer))
		post_receive(e, .length = wrong ? 100 : 100 + GRH_BYTES);
	barrier(peer);
	if (is_first(peer)) {
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .length = 100);
		return;
	}
	expect_completion(e->recv_cq, IF_WRONG(IBV_WC_LOC_LEN_ERR));
	expect_if_wrong("error[ud-recv-too-small]", "takes 40 bytes");
	expect_if_wrong("error[ud-recv-too-small]", "needs 140 bytes");
	expect_if_wrong("error[ud-recv-too-small]", "holds 100");
}

MISTAKE(message_over_the_limit)
{
	struct endpoint *e = connect_to(peer);
	struct ibv_port_attr port;

	if (!is_first(peer))
		return;
	assert_ok(ibv_query_port(e->context, 1, &port));
	perform(e, IF_WRONG(IBV_WC_LOC_LEN_ERR), IBV_WR_RDMA_WRITE,
		.length = wrong ? port.max_msg_sz + 4 : SIZE);
	expect_if_wrong("error[message-too-long]", "%u bytes, and the port's max_msg_sz is %u",
			port.max_msg_sz + 4, port.max_msg_sz);
}

MISTAKE(remote_write_without_local_write)
{
	struct endpoint *e = connect_to(peer);
	struct ibv_mr *mr =
		ibv_reg_mr(e->pd, e->buffer, 64, wrong ? IBV_ACCESS_REMOTE_WRITE : FULL_ACCESS);

	assert_int_equal(mr ? 0 : errno, wrong ? EINVAL : 0);
	expect_if_wrong("error[access-needs-local-write]", "flags are REMOTE_WRITE, but");
}

MISTAKE(local_write_on_read_only_memory)
{
	struct endpoint *e = connect_to(peer);
	void *page = map_pages(page_size());

	assert_ok(mprotect(page, page_size(), PROT_READ));
	struct ibv_mr *mr = ibv_reg_mr(e->pd, page, 64, wrong ? IBV_ACCESS_LOCAL_WRITE : 0);

	assert_int_equal(mr ? 0 : errno, wrong ? EFAULT : 0);
	expect_if_wrong("error[region-read-only]",
			"mapping at %p does not allow that. LOCAL_WRITE needs writable", page);
}

MISTAKE(shared_cq_overflows)
{
	struct endpoint *a = connect_to(peer, .cq_size = wrong ? 7 : 16, .depth = 8);
	struct endpoint *b = connect_to(peer, .beside = a, .depth = 8);

	if (!is_first(peer))
		return;
	for (int i = 0; i < 8; i++) {
		post(a, IBV_WR_RDMA_WRITE);
		post(b, IBV_WR_RDMA_WRITE);
	}
	if (wrong)
		expect_event(a->context, IBV_EVENT_CQ_ERR);
	for (int i = 0; !wrong && i < 16; i++)
		expect_completion(a->send_cq, IBV_WC_SUCCESS);
	expect_if_wrong("error[cq-overrun]", "made for 7 entries");
	expect_if_wrong("error[cq-overrun]", "QP 0x%06x feeds it with up to 8 sends", a->local.qpn);
	expect_if_wrong("error[cq-overrun]", "QP 0x%06x feeds it with up to 8 sends", b->local.qpn);
}

static void *destroy_cq(void *cq)
{
	assert_ok(ibv_destroy_cq(cq));
	return NULL;
}

MISTAKE(event_not_acknowledged)
{
	struct endpoint *e = connect_to(peer, .with_channel = true);
	struct ibv_cq *cq;
	void *context;
	pthread_t destroyer;

	if (!is_first(peer))
		return;
	assert_ok(ibv_req_notify_cq(e->send_cq, 0));
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	assert_ok(ibv_get_cq_event(e->channel, &cq, &context));
	assert_ok(ibv_destroy_qp(e->qp));
	if (!wrong)
		ibv_ack_cq_events(cq, 1);
	assert_ok(pthread_create(&destroyer, NULL, destroy_cq, cq));
	expect_if_wrong(
		"warning[unacknowledged]",
		"ibv_destroy_cq waits until each event that was taken is acknowledged. Outstanding: 1.");
	if (wrong)
		ibv_ack_cq_events(cq, 1);
	assert_ok(pthread_join(destroyer, NULL));
}

/* Not a whole page: beside a sanitizer's thread, that could be a live copy until the QP ends. */
MISTAKE(send_buffer_overwritten, .env = "ANYVERBS_CHECK=1")
{
	struct endpoint *e = connect_to(peer);

	if (!is_first(peer))
		return;
	post(e, IBV_WR_RDMA_WRITE, .id = 21, .length = 4000);
	if (wrong)
		memset(e->buffer + 1234, 0x5a, 100);
	expect_completion(e->send_cq, IBV_WC_SUCCESS);
	memset(e->buffer, 1, 4096);
	expect_if_wrong("error[buffer-changed]", "RDMA WRITE (wr_id 21) on QP 0x%06x",
			e->local.qpn);
	expect_if_wrong("error[buffer-changed]",
			"%p, offset 1234 of 4000, changed from 0x0 to 0x5a",
			(void *)(e->buffer + 1234));
}

/* The client says that it has written when it has only posted. Without the delay that would work.
 */
MISTAKE(server_reads_too_early, .env = "ANYVERBS_FAULT=delay=500ms")
{
	struct endpoint *e = connect_to(peer);

	if (is_first(peer)) {
		memset(e->buffer, 0x22, 8);
		post(e, IBV_WR_RDMA_WRITE);
		if (!wrong)
			expect_completion(e->send_cq, IBV_WC_SUCCESS);
	}
	barrier(peer);
	if (!is_first(peer))
		expect_filled(e->buffer, 8, wrong ? 0 : 0x22);
}

MISTAKE(completion_never_polled)
{
	struct endpoint *e = connect_to(peer);

	if (!is_first(peer))
		return;
	post(e, IBV_WR_RDMA_WRITE, .flags = 0, .rkey = wrong ? 0 : e->remote.rkey);
	expect_if_wrong("error[rkey-unknown]", "failed with IBV_WC_REM_ACCESS_ERR");
	expect_if_wrong("error[rkey-unknown]", "probably never set");
	expect_if_wrong("error[rkey-unknown]", "lies in the region with rkey 0x%x", e->remote.rkey);
}

MISTAKE(over_the_memlock_limit, .env = "ANYVERBS_CHECK=1")
{
	size_t size = wrong ? 1 << 20 : 1 << 16;

	assert_ok(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){1 << 16, 1 << 16}));
	connect_to(peer, .size = size);
	expect_if_wrong("warning[memlock]", "1048576 bytes, and RLIMIT_MEMLOCK is 65536");
	expect_if_wrong("warning[memlock]", "would fail with ENOMEM");
}
