/* Endpoints, ports, nodes and connecting. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>

#include "common.h"

static void expect_every_call_to_fail(scif_epd_t epd, int error)
{
	char *page = map_pages(PAGE);
	int mark;

	assert_fails(scif_send(epd, page, 1, 0), error);
	assert_fails(scif_recv(epd, page, 1, SCIF_RECV_BLOCK), error);
	assert_fails(scif_register(epd, page, PAGE, 0, READ_WRITE, 0), error);
	assert_fails(scif_unregister(epd, 0, PAGE), error);
	assert_fails(scif_mmap(NULL, PAGE, SCIF_PROT_READ, 0, epd, 0), error);
	assert_fails(scif_readfrom(epd, 0, 1, 0, 0), error);
	assert_fails(scif_writeto(epd, 0, 1, 0, 0), error);
	assert_fails(scif_vreadfrom(epd, page, 1, 0, 0), error);
	assert_fails(scif_vwriteto(epd, page, 1, 0, 0), error);
	assert_fails(scif_fence_mark(epd, SCIF_FENCE_INIT_SELF, &mark), error);
	assert_fails(scif_fence_wait(epd, 0), error);
	assert_fails(scif_fence_signal(epd, 0, 0, 0, 0, SCIF_FENCE_INIT_SELF | SCIF_SIGNAL_LOCAL),
		     error);
}

TEST(open__gives_a_real_descriptor)
{
	scif_epd_t epd = open_endpoint();

	assert_int_equal(scif_get_fd(epd), epd);
	assert_int_equal(fcntl(epd, F_GETFD), FD_CLOEXEC);
	assert_false(fcntl(epd, F_GETFL) & O_NONBLOCK);
	assert_int_equal(events_of(epd), POLLERR);
	assert_true(scif_bind(epd, 0) >= SCIF_PORT_RSVD);
	assert_int_equal(events_of(epd), POLLERR);
	assert_ok(scif_close(epd));
	assert_fails(fcntl(epd, F_GETFD), EBADF);
}

TEST(calls__on_a_bad_descriptor)
{
	scif_epd_t closed = open_endpoint(), accepted;
	struct scif_portID from;

	assert_ok(scif_close(closed));
	assert_fails(scif_close(SCIF_OPEN_FAILED), EBADF);
	assert_string_equal(stderr_of(NULL), "");

	const int cases[][2] = {{-1, EBADF}, {closed, EBADF}, {STDERR_FILENO, ENOTTY}};

	for (size_t i = 0; i < 3; i++) {
		expect_every_call_to_fail(cases[i][0], cases[i][1]);
		assert_fails(scif_bind(cases[i][0], 0), cases[i][1]);
		assert_fails(scif_listen(cases[i][0], 1), cases[i][1]);
		assert_fails(connect_to(cases[i][0], 2000), cases[i][1]);
		assert_fails(scif_accept(cases[i][0], &from, &accepted, 0), cases[i][1]);
		assert_fails(scif_close(cases[i][0]), cases[i][1]);
	}
	expect_stderr(NULL, "[scif-not-endpoint]");
	expect_stderr(NULL, "[scif-not-open]");
}

TEST(calls__without_a_connection)
{
	expect_every_call_to_fail(open_endpoint(), ENOTCONN);
	expect_every_call_to_fail(listen_on(2000, 1), ENOTCONN);
	expect_every_call_to_fail(begin_connecting(2000), ENOTCONN);
	expect_stderr(NULL, "[scif-not-connected]");
}

TEST_PAIR(calls__after_the_peer_has_closed)
{
	scif_epd_t epd = connect_pair(peer);

	if (is_first(peer))
		assert_ok(scif_close(epd));
	barrier(peer);
	if (!is_first(peer)) {
		expect_every_call_to_fail(epd, ECONNRESET);
		assert_ok(scif_close(epd));
		expect_stderr(NULL, "[scif-closed]");
	}
}

TEST_PAIR(calls__after_the_peer_is_killed)
{
	scif_epd_t epd = connect_pair(peer);
	struct scif_pollepd polled = {epd, SCIF_POLLIN, 0};

	barrier(peer);
	if (!is_first(peer))
		idle_until_joined(peer);
	kill_peer(peer);
	assert_true(await_events(epd, 0) & POLLHUP);
	assert_int_equal(scif_poll(&polled, 1, -1), 1);
	assert_int_equal(polled.revents, SCIF_POLLHUP);
	expect_every_call_to_fail(epd, ECONNRESET);
	expect_stderr(NULL, "[scif-peer-gone]");
}

static void *send_after_hang_up(void *epd)
{
	await_events(*(scif_epd_t *)epd, 0);
	assert_fails(scif_send(*(scif_epd_t *)epd, "x", 1, 0), ECONNRESET);
	return NULL;
}

TEST_PAIR(send__fails_as_soon_as_poll_has_shown_a_death)
{
	scif_epd_t epd = connect_pair(peer);

	kill_second_during(peer, send_after_hang_up, &epd);
}

/* Nothing here runs out of kernel memory or loses a node, so those errors come by injection. */
static void meet_injected_errors(__attribute__((unused)) struct peer *parent)
{
	scif_epd_t listener = listen_on(2000, 1), caller = begin_connecting(2000);
	scif_epd_t callee = accept_on(listener);
	int mark;

	assert_fails(scif_send(callee, "x", 1, 0), ENODEV);
	assert_fails(scif_register(caller, map_pages(PAGE), PAGE, 0, READ_WRITE, 0), EAGAIN);
	assert_fails(scif_fence_mark(caller, SCIF_FENCE_INIT_SELF, &mark), ENOMEM);
}

TEST(calls__with_injected_errors)
{
	spawn_with(meet_injected_errors,
		   "ANYVERBS_FAULT=errno=ENODEV:call=scif_send,errno=EAGAIN:call=scif_register,"
		   "errno=ENOMEM:call=scif_fence_mark");
}

TEST_PAIR(open__in_a_fabric_of_another_version)
{
	char roster[256];

	if (is_first(peer)) {
		open_endpoint();
		snprintf(roster, sizeof(roster), "%s/fabric/anyverbs-roster", scratch_directory());
		assert_int_equal(write(open(roster, O_WRONLY), "\xff\xff", 2), 2);
	}
	barrier(peer);
	if (!is_first(peer))
		assert_explained(scif_open(), ENXIO, "scif-version");
}

TEST_PAIR(bind__a_port_has_one_owner)
{
	scif_epd_t epd = open_endpoint();

	if (is_first(peer)) {
		assert_int_equal(scif_bind(epd, 1024), 1024);
		assert_explained(scif_bind(epd, 2001), EINVAL, "scif-bound");
		assert_fails(scif_bind(open_endpoint(), 1024), EINVAL);
		barrier(peer);
		barrier(peer);
		assert_ok(scif_close(epd));
		barrier(peer);
		barrier(peer);
		kill_peer(peer);
		assert_int_equal(scif_bind(open_endpoint(), 1024), 1024);
		return;
	}
	barrier(peer);
	assert_explained(scif_bind(epd, 1024), EINVAL, "scif-port-taken");
	assert_explained(scif_bind(epd, 1023), EACCES, "scif-admin-port");
	barrier(peer);
	barrier(peer);
	assert_int_equal(scif_bind(epd, 1024), 1024);
	barrier(peer);
	idle_until_joined(peer);
}

TEST_PAIR(bind__and_connect_with_every_port_taken)
{
	char table[256];
	uint32_t *words = map_pages(65537 * sizeof(*words));

	if (!is_first(peer)) {
		barrier(peer);
		assert_explained(scif_bind(open_endpoint(), 0), ENOSPC, "scif-no-port");
		assert_fails(connect_to(open_endpoint(), 2000), ENOSPC);
		return;
	}
	/* 64,448 endpoints would take more descriptors than a test has: copy one claim instead. */
	listen_on(2000, 1);
	snprintf(table, sizeof(table), "%s/fabric/anyverbs-table-scif-ports-0",
		 scratch_directory());

	int fd = open(table, O_RDWR);

	assert_int_equal(pread(fd, words, 65537 * sizeof(*words), 0), 65537 * sizeof(*words));
	for (size_t i = 1; i < 65537; i++)
		words[i] = words[1 + 2000];
	assert_int_equal(pwrite(fd, words, 65537 * sizeof(*words), 0), 65537 * sizeof(*words));
	barrier(peer);
}

TEST_PAIR(stages__refuse_what_does_not_fit)
{
	scif_epd_t connected = connect_pair(peer), idle = open_endpoint(), accepted;
	scif_epd_t listener = listen_on(is_first(peer) ? 2000 : 2001, 1);
	struct scif_portID from;

	assert_explained(scif_listen(idle, 1), EINVAL, "scif-unbound");
	assert_explained(scif_listen(listener, 1), EISCONN, "scif-in-use");
	assert_fails(scif_listen(connected, 1), EISCONN);
	assert_fails(scif_bind(connected, 0), EISCONN);
	assert_fails(connect_to(connected, 2000), EISCONN);
	assert_explained(connect_to(listener, 2000), EOPNOTSUPP, "scif-listener");
	assert_fails(connect_to(idle, 0), EINVAL);
	assert_fails(scif_connect(idle, NULL), EINVAL);
	assert_explained(scif_connect(idle, &(struct scif_portID){2, 2000}), ENODEV,
			 "scif-no-node");
	assert_explained(scif_accept(idle, &from, &accepted, 0), EINVAL, "scif-not-listener");
	assert_fails(scif_accept(connected, &from, &accepted, 0), EINVAL);
	assert_fails(scif_accept(listener, &from, &accepted, 2), EINVAL);
	assert_fails(scif_accept(listener, NULL, &accepted, 0), EINVAL);
	assert_fails(scif_accept(listener, &from, NULL, 0), EINVAL);
	assert_fails(scif_accept(listener, &from, &accepted, 0), EAGAIN);
}

TEST_PAIR(connect__is_refused_without_a_listener_and_may_be_retried)
{
	scif_epd_t epd = open_endpoint();

	if (is_first(peer)) {
		assert_int_equal(scif_bind(epd, 2000), 2000);
		barrier(peer);
		barrier(peer);
		assert_ok(scif_listen(epd, 1));
		barrier(peer);
		accept_on(epd);
		return;
	}
	barrier(peer);
	assert_explained(connect_to(epd, 2000), ECONNREFUSED, "scif-no-listener");
	assert_fails(connect_to(epd, 2001), ECONNREFUSED);
	assert_fails(scif_connect(epd, &(struct scif_portID){1, 2000}), ECONNREFUSED);
	assert_int_equal(events_of(epd), POLLERR);
	barrier(peer);
	barrier(peer);
	assert_true(connect_to(epd, 2000) >= SCIF_PORT_RSVD);
}

TEST_PAIR(connect__finishes_only_with_the_accept)
{
	if (!is_first(peer)) {
		barrier(peer);
		tell_number(peer, (uint64_t)connect_to(open_endpoint(), 2000));
		return;
	}

	scif_epd_t listener = listen_on(2000, 1), epd;
	struct scif_portID from;

	assert_int_equal(events_of(listener), 0);
	barrier(peer);
	assert_int_equal(await_events(listener, POLLIN | POLLOUT), POLLIN);
	sleep_ms(30);
	assert_false(has_spoken(peer));
	assert_ok(scif_accept(listener, &from, &epd, 0));
	assert_int_equal(from.port, hear_number(peer));
	assert_int_equal(from.node, 0);
	assert_int_equal(events_of(listener), 0);
	assert_int_equal(fcntl(epd, F_GETFD), FD_CLOEXEC);

	assert_ok(scif_close(listener));
	assert_int_equal(scif_send(epd, "x", 1, 0), 1);
	assert_fails(scif_bind(open_endpoint(), 2000), EINVAL);
	assert_ok(scif_close(epd));
	assert_int_equal(scif_bind(open_endpoint(), 2000), 2000);
}

TEST_PAIR(connect__without_blocking)
{
	if (is_first(peer)) {
		scif_epd_t listener = listen_on(2000, 2);

		barrier(peer);
		barrier(peer);
		accept_on(listener);
		barrier(peer);
		assert_ok(scif_close(listener));
		return;
	}
	barrier(peer);

	scif_epd_t first = begin_connecting(2000), second = begin_connecting(2000);
	scif_epd_t third = begin_connecting(2000);

	assert_true(await_events(third, POLLOUT) & POLLOUT);
	assert_explained(connect_to(third, 2000), ECONNREFUSED, "scif-backlog");
	assert_int_equal(events_of(first), 0);
	assert_fails(connect_to(first, 2000), EINPROGRESS);
	barrier(peer);
	assert_int_equal(await_events(first, POLLOUT), POLLOUT);
	assert_true(connect_to(first, 2000) >= SCIF_PORT_RSVD);
	assert_fails(connect_to(first, 2000), EISCONN);
	assert_true(fcntl(first, F_GETFL) & O_NONBLOCK);
	assert_int_equal(events_of(second), 0);
	barrier(peer);
	assert_true(await_events(second, POLLOUT) & POLLOUT);
	assert_fails(connect_to(second, 2000), ECONNREFUSED);
}

TEST_PAIR(connect__is_refused_when_the_listener_dies)
{
	if (!is_first(peer)) {
		scif_epd_t listener = listen_on(2000, 1);

		barrier(peer);
		await_events(listener, POLLIN);
		barrier(peer);
		idle_until_joined(peer);
	}
	barrier(peer);

	scif_epd_t epd = begin_connecting(2000);

	barrier(peer);
	kill_peer(peer);
	assert_ok(fcntl(epd, F_SETFL, 0));
	assert_fails(connect_to(epd, 2000), ECONNREFUSED);
}

TEST_PAIR(connect__and_accept_are_interrupted)
{
	scif_epd_t epd = is_first(peer) ? listen_on(2000, 1) : open_endpoint(), accepted;
	struct scif_portID from;

	if (is_first(peer)) {
		start_signals(0);
		assert_fails(scif_accept(epd, &from, &accepted, SCIF_ACCEPT_SYNC), EINTR);
		stop_signals();
		barrier(peer);
		barrier(peer);
		wait_until(!events_of(epd));
		assert_fails(scif_accept(epd, &from, &accepted, 0), EAGAIN);
		return;
	}
	barrier(peer);
	start_signals(0);
	assert_fails(connect_to(epd, 2000), EINTR);
	stop_signals();
	barrier(peer);
}

static void serve_on_node_five(struct peer *parent)
{
	scif_epd_t listener = listen_on(2000, 1);
	uint16_t self;

	assert_int_equal(scif_get_nodeIDs(NULL, 0, &self), 3);
	assert_int_equal(self, 5);
	barrier(parent);
	accept_on(listener);
	idle_until_joined(parent);
}

TEST(nodes__have_ports_of_their_own)
{
	uint16_t nodes[4] = {9, 9, 9, 9}, self = 9;

	assert_int_equal(scif_get_nodeIDs(nodes, 4, &self), 2);
	assert_int_equal(self, 0);
	listen_on(2000, 0);

	struct peer *card = spawn_with(serve_on_node_five, "ANYVERBS_NODE=5");

	barrier(card);
	assert_int_equal(scif_get_nodeIDs(nodes, 2, &self), 3);
	assert_int_equal(nodes[2], 9);
	assert_int_equal(scif_get_nodeIDs(nodes, 4, &self), 3);
	assert_memory_equal(nodes, ((uint16_t[]){0, 1, 5, 9}), sizeof(nodes));
	assert_fails(scif_get_nodeIDs(NULL, 4, &self), EFAULT);
	assert_fails(scif_get_nodeIDs(nodes, 4, NULL), EFAULT);
	assert_true(scif_connect(open_endpoint(), &(struct scif_portID){5, 2000}) > 0);
	kill_peer(card);
	assert_int_equal(scif_get_nodeIDs(NULL, 0, &self), 2);
	assert_fails(scif_connect(open_endpoint(), &(struct scif_portID){5, 2000}), ENODEV);
}

TEST_PAIR(close__by_the_system_call_ends_the_connection_too)
{
	scif_epd_t epd = connect_pair(peer);
	char byte;

	if (is_first(peer)) {
		assert_fails(scif_recv(epd, &byte, 1, SCIF_RECV_BLOCK), ECONNRESET);
		return;
	}

	scif_epd_t other = open_endpoint();

	assert_ok(close(listen_on(2000, 1)));
	assert_ok(close(epd));
	assert_fails(scif_send(epd, "x", 1, 0), EBADF);
	assert_int_equal(scif_bind(other, 2000), 2000);

	scif_epd_t reused = listen_on(2001, 1);

	assert_ok(close(reused));
	assert_int_equal(open_endpoint(), reused);
	assert_int_equal(scif_bind(reused, 2001), 2001);
}

TEST_PAIR(close__leaks_nothing)
{
	unsigned descriptors = 0;

	for (int round = 0; round < 50; round++) {
		struct windows windows = open_windows(peer, PAGE, READ_WRITE);

		assert_ok(scif_close(windows.epd));
		barrier(peer);
		if (!round)
			descriptors = count_entries("/proc/self/fd");
	}
	assert_in_range(count_entries("/proc/self/fd"), 1, descriptors);
}

#ifndef __SANITIZE_THREAD__ /* which forbids threads in a forked child */
TEST_PAIR(fork__the_child_opens_its_own_and_hides_no_death)
{
	scif_epd_t epd = connect_pair(peer);

	if (is_first(peer)) {
		scif_epd_t listener = listen_on(2000, 1);

		barrier(peer);

		scif_epd_t to_grandchild = accept_on(listener);

		expect_stderr(peer, "[scif-inherited]");
		kill_peer(peer);
		assert_true(await_events(epd, 0) & POLLHUP);
		assert_int_equal(events_of(to_grandchild), POLLOUT);
		assert_ok(scif_close(to_grandchild));
		return;
	}
	barrier(peer);
	if (!fork()) {
		scif_epd_t own = open_endpoint();
		char byte;

		assert_fails(scif_send(epd, "x", 1, 0), EINVAL);
		assert_true(connect_to(own, 2000) > 0);
		_exit(scif_recv(own, &byte, 1, SCIF_RECV_BLOCK) != -1);
	}
	idle_until_joined(peer);
}
#endif

TEST(open__without_a_free_descriptor)
{
	struct rlimit limit;

	open_endpoint();
	assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
	assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}));
	assert_fails(scif_open(), EMFILE);
	assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
	expect_stderr(NULL, "[scif-shortage]");
}
