/* `anyverbs link` and `anyverbs host` between two hosts, with traffic in flight. */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cm/common.h"
#include "topology/outages.h"

#define HOST1 "10.0.0.2"
#define GROUP_LID 0xc001
/* Eight tries of 67 ms. */
#define BRIEF_TIMEOUT .timeout = 14

static struct rdma_cm_id *connect_hosts(struct peer *peer)
{
	setenv("TEST_ADDRESS", HOST1, 1);

	struct rdma_cm_id *id = connect_pair(peer);

	barrier(peer);
	return id;
}

static void expect_unresolved(void)
{
	struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);

	assert_ok(rdma_resolve_addr(id, NULL, address(HOST1, PORT), 1000));
	assert_int_equal(await_event(id->channel, RDMA_CM_EVENT_ADDR_ERROR).cm.status, -ETIMEDOUT);
}

TEST_PAIR(devices__each_reaches_each_of_the_other_host)
{
	for (uint8_t pair = 0; pair < 4; pair++) {
		uint8_t device = pair >> is_first(peer) & 1;

		stop_stream(start_stream(connect_to(peer, .device = device)));
		stop_stream(start_stream(connect_to(peer, .device = device, .gid_index = 0)));
	}
}

TEST_PAIR(cm__each_host_has_its_own_ports_and_the_address_picks_both_devices)
{
	struct rdma_cm_id *listener = listen_on("0.0.0.0", RDMA_PS_TCP, 1);

	barrier(peer);

	struct rdma_cm_id *id = is_first(peer) ? connect_one("10.1.0.2") : accept_one(listener);

	assert_string_equal(id->verbs->device->dev_name, "uverbs1");
	expect_quiet(listener->channel);
}

TEST_PAIR(cm__loopback_stays_on_its_host_and_is_no_address_to_advertise)
{
	struct rdma_cm_id *listener = listen_on("127.0.0.1", RDMA_PS_TCP, 1);
	struct rdma_cm_id *id = aim_at("127.0.0.1", RDMA_PS_TCP);

	assert_null(listener->verbs);
	assert_int_equal(ntohl(id->route.addr.src_sin.sin_addr.s_addr),
			 0x0a000002 - is_first(peer));
	assert_ok(rdma_connect(id, NULL));
	await_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
}

TEST_PAIR(multicast__reaches_each_device_of_both_hosts_once)
{
	const union ibv_gid group = {.raw = {[10] = 0xff, 0xff, 239, 1, 2, 3}};
	struct endpoint *e[2];

	for (uint8_t i = 0; i < 2; i++) {
		e[i] = connect_to(peer, .type = IBV_QPT_UD, .device = i, .global = true);
		assert_ok(ibv_attach_mcast(e[i]->qp, &group, GROUP_LID));
		post_receive(e[i]);
		post_receive(e[i]);
	}
	barrier(peer);
	if (is_first(peer)) {
		struct ibv_ah_attr path = path_of(e[0]);

		path.grh.dgid = group;
		path.dlid = GROUP_LID;
		perform(e[0], IBV_WC_SUCCESS, IBV_WR_SEND, .ah = ibv_create_ah(e[0]->pd, &path),
			.qpn = 0xffffff);
	}
	for (unsigned i = 0; i < 2; i++) {
		expect_completion(e[i]->recv_cq, IBV_WC_SUCCESS);
		expect_no_completion(e[i]->recv_cq);
	}
}

TEST_PAIR(link_down__fails_one_rail_and_leaves_the_other)
{
	struct endpoint *good = connect_to(peer),
			*bad = connect_to(peer, .device = 1, BRIEF_TIMEOUT);
	struct stream *survivor = start_stream(good), *victim = start_stream(bad);

	barrier(peer);
	if (is_first(peer))
		anyverbs("link down host1/anyverbs1");
	assert_int_equal(await_failure(victim), IBV_WC_RETRY_EXC_ERR);
	expect_stderr(NULL, "port host1/anyverbs1 down");
	expect_progress(survivor, 100);
	stop_stream(survivor);
	expect_file("/sys/class/infiniband/anyverbs1/ports/1/state",
		    is_first(peer) ? "4: ACTIVE\n" : "1: DOWN\n");
	barrier(peer);
	if (is_first(peer)) {
		expect_no_event(bad->context);
		anyverbs("link up host1/anyverbs1");
	} else {
		expect_event(bad->context, IBV_EVENT_PORT_ERR);
		expect_event(bad->context, IBV_EVENT_PORT_ACTIVE);
	}
	stop_stream(start_stream(connect_to(peer, .device = 1)));
}

TEST_PAIR(link_remove__is_an_event_there_and_silence_here)
{
	struct rdma_cm_id *id = connect_hosts(peer);
	struct endpoint *e = connect_to(peer, BRIEF_TIMEOUT);
	struct stream *stream = start_stream(e);

	barrier(peer);
	if (is_first(peer)) {
		anyverbs("link remove host1/anyverbs0");
		assert_int_equal(await_failure(stream), IBV_WC_RETRY_EXC_ERR);
		expect_quiet(id->channel);
		expect_unresolved();
	} else {
		assert_int_equal(await_failure(stream), IBV_WC_WR_FLUSH_ERR);
		expect_event(e->context, IBV_EVENT_DEVICE_FATAL);
		await_event(id->channel, RDMA_CM_EVENT_DEVICE_REMOVAL);
		assert_errno(access("/sys/class/infiniband/anyverbs0", F_OK), ENOENT);
	}
	barrier(peer);
	if (is_first(peer))
		anyverbs("link restore host1/anyverbs0");
	barrier(peer);
	stop_stream(start_stream(connect_to(peer)));
}

TEST_PAIR(isolate__cuts_both_ways_without_an_event_until_restored)
{
	struct rdma_cm_id *id = connect_hosts(peer);
	struct endpoint *e = connect_to(peer, BRIEF_TIMEOUT),
			*patient = connect_to(peer, .timeout = 18);
	struct endpoint *near = open_endpoint(), *next = open_endpoint(.device = 1);
	struct stream *stream = start_stream(e), *survivor = start_stream(patient);

	connect_locally(near, next);
	barrier(peer);
	if (is_first(peer))
		anyverbs("host isolate host1");
	assert_int_equal(await_failure(stream), IBV_WC_RETRY_EXC_ERR);
	expect_stderr(NULL, "note[host-isolated]");
	assert_int_equal(port_state(e), IBV_PORT_ACTIVE);
	perform(near, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	expect_no_event(e->context);
	expect_quiet(id->channel);
	barrier(peer);
	if (is_first(peer))
		anyverbs("host restore host1");
	expect_progress(survivor, 100);
	stop_stream(survivor);
}

TEST_PAIR(crash__says_no_goodbye)
{
	struct rdma_cm_id *id = connect_hosts(peer);
	struct endpoint *e = connect_to(peer, BRIEF_TIMEOUT);
	int status;

	if (!is_first(peer))
		idle_until_joined(peer);

	struct stream *stream = start_stream(e);

	peer->ended = true;
	anyverbs("host crash host1");
	assert_int_equal(waitpid(peer->pid, &status, 0), peer->pid);
	assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
	assert_int_equal(await_failure(stream), IBV_WC_RETRY_EXC_ERR);
	expect_stderr(NULL, "note[host-crashed]");
	expect_unresolved();
	anyverbs("host restore host1");
	assert_false(is_readable(id->channel->fd, 300));
	expect_no_event(e->context);
}
