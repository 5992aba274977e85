/* Many processes on the first host's address, and the port daemon that makes it possible. */
#include <netinet/udp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "link/roce/udp/udp.h"
#include "roce/hosts.h"

#define RESIDENTS 6

/* Connects a QP to whomever its parent introduces, and then leaves it to the device. */
static void be_target(struct peer *parent)
{
	connect_on_wire(parent);
	idle_until_joined(parent);
}

static int take_port(void)
{
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(AV_ROCE_PORT)};
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	if (!bind(fd, (struct sockaddr *)&address, sizeof(address)))
		return fd;
	close(fd);
	return -1;
}

TEST_PAIR(processes__come_and_die_in_any_order)
{
	struct endpoint *links[RESIDENTS] = {0};
	struct peer *residents[RESIDENTS] = {0};

	become_host(peer);
	for (unsigned round = 0; round < 24; round++) {
		unsigned i = (round * round + round / 3) % RESIDENTS;

		barrier(peer);

		if (is_first(peer)) {
			if (residents[i])
				kill_peer(residents[i]);
			residents[i] = introduce(spawn(be_target), peer);
			continue;
		}
		links[i] = connect_on_wire(peer);
		for (i = 0; i < RESIDENTS; i++)
			if (links[i])
				expect_working(links[i], 5000);
	}
	barrier(peer);
	for (unsigned i = 0; i < RESIDENTS; i++)
		if (residents[i])
			kill_peer(residents[i]);
	wait_until(take_port() >= 0 || !is_first(peer));
}

TEST_PAIR(daemon__is_off_the_data_path_and_is_replaced_when_killed)
{
	become_host(peer);
	if (is_first(peer)) {
		introduce(spawn(be_target), peer);
		introduce(spawn(be_target), peer);
		pid_t port_daemon = find_daemon();

		assert_int_not_equal(port_daemon, 0);
		kill(port_daemon, SIGSTOP);
		barrier(peer);
		barrier(peer);
		kill(port_daemon, SIGKILL);
		barrier(peer);
		barrier(peer);
		return;
	}
	struct endpoint *a = connect_on_wire(peer), *b = connect_on_wire(peer);

	for (unsigned i = 0; i < 2; i++) {
		barrier(peer);
		expect_working(a, 5000);
		expect_working(b, 5000);
		barrier(peer);
	}
}

static void start_unnoticed(struct peer *parent AV_UNUSED)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	open_device();
	sigpending(&signals);
	assert_false(sigismember(&signals, SIGCHLD));
	assert_errno(waitpid(-1, NULL, WNOHANG | __WALL) < 0, ECHILD);
}

TEST_PAIR(daemon__is_no_child_of_the_program)
{
	become_host(peer);
	join(spawn(start_unnoticed));
}

static void be_refused(struct peer *parent AV_UNUSED)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	assert_errno(!ibv_open_device(devices[0]), EADDRINUSE);
	ibv_free_device_list(devices);
}

TEST_PAIR(port__taken_by_another_program_or_fabric)
{
	char variable[512];

	become_host(peer);
	snprintf(variable, sizeof(variable), "ANYVERBS_FABRIC=%s/other", scratch_directory());
	assert_true(is_first(peer) ? take_port() >= 0 : open_device() != NULL);

	struct peer *refused = spawn_with(be_refused, variable);

	expect_stderr(refused, is_first(peer) ? "cannot use UDP port 4791: another program"
					      : "another fabric");
}

#ifndef __SANITIZE_THREAD__ /* which forbids threads in a forked child */
TEST_PAIR(fork__gives_the_child_a_socket_of_its_own)
{
	become_host(peer);
	struct endpoint *e = connect_on_wire(peer);
	int status;

	if (!is_first(peer)) {
		expect_working(connect_on_wire(peer), 5000);
		expect_working(e, 5000);
		barrier(peer);
		return;
	}
	pid_t child = fork();

	if (!child) {
		connect_on_wire(peer);
		barrier(peer);
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}
#endif

static void send_numbers(struct peer *receiver)
{
	struct endpoint *e = connect_on_wire(receiver);

	for (uint32_t i = 0; i < 300; i++)
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND_WITH_IMM, .immediate = i, .length = 3000);
}

TEST_PAIR(srq__takes_from_a_local_and_a_remote_peer)
{
	become_host(peer);
	if (!is_first(peer)) {
		send_numbers(peer);
		return;
	}
	struct endpoint *remote = connect_on_wire(peer, .with_srq = true);
	struct endpoint *local = connect_on_wire(spawn(send_numbers), .beside = remote);
	uint32_t next[2] = {0};

	for (unsigned i = 0; i < 16; i++)
		post_receive(remote, .id = i, .local = remote->buffer + i * 4096, .length = 4096);
	while (next[0] + next[1] < 600) {
		struct ibv_wc wc = expect_completion(remote->recv_cq, IBV_WC_SUCCESS);

		assert_int_equal(wc.imm_data, next[wc.qp_num == local->qp->qp_num]++);
		post_receive(remote, .id = wc.wr_id, .local = remote->buffer + wc.wr_id * 4096,
			     .length = 4096);
	}
}

static void answer_and_leave(struct peer *parent)
{
	struct endpoint *e = connect_on_wire(parent);

	for (unsigned i = 0; i <= 200; i++) {
		post_receive(e);
		if (i)
			post(e, IBV_WR_SEND, .flags = i % 16 ? 0 : IBV_SEND_SIGNALED);
		expect_completion(e->recv_cq, IBV_WC_SUCCESS);
		ibv_poll_cq(e->send_cq, i % 16 ? 0 : 1, &(struct ibv_wc){0});
	}
	exit(EXIT_SUCCESS);
}

TEST_PAIR(exit__does_not_swallow_the_last_ack)
{
	become_host(peer);
	if (is_first(peer)) {
		join(introduce(spawn(answer_and_leave), peer));
		return;
	}
	struct endpoint *e = connect_on_wire(peer, .timeout = 17, .retry_count = 3);

	for (unsigned i = 0; i < 200; i++) {
		post_receive(e);
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
		expect_completion(e->recv_cq, IBV_WC_SUCCESS);
	}
	perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
}

static void await_datagram(struct peer *parent)
{
	struct endpoint *e = open_on_wire(.type = IBV_QPT_UD);

	e->remote = e->local;
	advance_to(e, IBV_QPS_RTS);
	post_receive(e);
	tell_number(parent, e->qp->qp_num);
	expect_completion(e->recv_cq, IBV_WC_SUCCESS);
}

/* One GSO send crosses veth whole, just as packets that a card's GRO has joined arrive. */
TEST_PAIR(gro__packets_joined_for_two_processes_reach_both)
{
	struct av_envelope envelope = {gid_of(SECOND_ADDRESS), gid_of(FIRST_ADDRESS),
				       .source_port = AV_ROCE_PORT};
	uint8_t bytes[2 * AV_MAX_HEADER_BYTES];
	union av_address address;
	size_t length = 0;

	become_host(peer);
	if (is_first(peer)) {
		struct peer *children[] = {spawn(await_datagram), spawn(await_datagram)};

		for (unsigned i = 0; i < 2; i++)
			tell_number(peer, hear_number(children[i]));
		join(children[0]);
		join(children[1]);
		return;
	}
	for (; envelope.id < 2; envelope.id++) {
		struct av_packet packet = {.opcode = AV_UD | AV_OP_SEND_ONLY,
					   .dest_qp = hear_number(peer),
					   .qkey = DEFAULT_QKEY};
		uint8_t *start = bytes + length;

		length = av_packet_write(&packet, start) + AV_ICRC_BYTES;
		av_icrc_seal(&envelope, start, length);
	}
	int fd = take_port();

	assert_ok(av_set_option(fd, IPPROTO_UDP, UDP_SEGMENT, length));
	assert_int_equal(sendto(fd, bytes, 2 * length, 0, &address.any,
				av_address_of(&envelope.dest, AV_ROCE_PORT, 0, &address)),
			 2 * length);
}
