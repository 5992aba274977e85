/* What is said when a call of rdma_cm fails, or a connection does not come about. */
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"
#include "diag/explained.h"

static int try_bind(const char *ip, uint16_t port)
{
	return rdma_bind_addr(new_id(NULL, RDMA_PS_TCP), address(ip, port)) ? errno : 0;
}

TEST(bind__refused)
{
	assert_int_equal(try_bind("203.0.113.9", PORT), EADDRNOTAVAIL);
	expect_message("note[cm-foreign-address]", "203.0.113.9");
	assert_int_equal(try_bind(host(), 80), EACCES);
	expect_message("note[cm-privileged-port]", "80");
	listen_on(host(), RDMA_PS_TCP, 1);
	assert_int_equal(try_bind(host(), PORT), EADDRINUSE);
	expect_message("note[cm-port-in-use]", "Pid %d", getpid());
	assert_int_equal(try_bind("0.0.0.0", PORT), EADDRNOTAVAIL);
	expect_message("note[cm-port-overlaps]", "Pid %d", getpid());
}

TEST(bound_id__refuses)
{
	struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);

	assert_ok(rdma_bind_addr(id, address(host(), PORT)));
	assert_errno(rdma_bind_addr(id, address(host(), PORT)), EINVAL);
	expect_message("error[cm-state]", "rdma_bind_addr failed with EINVAL");
	assert_errno(rdma_resolve_addr(id, NULL, address("::1", PORT), TIMEOUT_MS), EINVAL);
	expect_message("error[cm-families-differ]", "::1");
	assert_errno(rdma_join_multicast(id, address("239.255.77.1", 0), NULL), EINVAL);
	expect_message("error[cm-bad-group]", "239.255.77.1");
}

static void resolve_in_vain(void)
{
	struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);

	assert_ok(rdma_resolve_addr(id, NULL, address("203.0.113.9", PORT), TIMEOUT_MS));
	await_event(id->channel, RDMA_CM_EVENT_ADDR_ERROR);
}

TEST(resolve__another_host_without_net)
{
	resolve_in_vain();
	expect_message("warning[cm-other-host]", "203.0.113.9");
}

TEST(resolve__without_a_route, .env = "ANYVERBS_NET=lo")
{
	resolve_in_vain();
	expect_message("warning[cm-no-route]", "203.0.113.9");
}

TEST(connect__refused)
{
	struct rdma_cm_id *id = aim_at(host(), RDMA_PS_TCP);
	struct rdma_conn_param wordy = {.private_data = (char[57]){0}, .private_data_len = 57};

	assert_errno(rdma_connect(aim_at(host(), RDMA_PS_TCP), &wordy), EINVAL);
	expect_message("error[cm-private-data]", "57");
	assert_ok(rdma_connect(id, NULL));
	await_event(id->channel, RDMA_CM_EVENT_REJECTED);
	expect_message("note[cm-no-listener]", "%d", PORT);
}

TEST(listener__is_behind)
{
	listen_on(host(), RDMA_PS_TCP, 1);
	for (int i = 0; i < 3; i++)
		assert_ok(rdma_connect(aim_at(host(), RDMA_PS_TCP), NULL));
	expect_message("note[cm-backlog]", "%d", PORT);
}

TEST_PAIR(reject__after_the_peer_has_left)
{
	struct rdma_cm_id *id = connect_pair(peer);

	if (is_first(peer)) {
		destroy_id(id);
		return;
	}
	await_event(id->channel, RDMA_CM_EVENT_DISCONNECTED);
	assert_errno(rdma_reject(id, NULL, 0), EINVAL);
	expect_message("note[cm-ended]", "rdma_reject failed with EINVAL");
}

#ifndef __SANITIZE_THREAD__ /* which forbids threads in a forked child */
TEST(channel__of_the_parent)
{
	struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);
	pid_t child = fork();
	int status;

	if (!child)
		_exit(!rdma_create_id(id->channel, &id, NULL, RDMA_PS_TCP));
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_ok(status);
	expect_message("warning[cm-inherited]", "%d", id->channel->fd);
}
#endif
