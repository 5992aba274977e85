/* How a sender on this host wakes a program that sleeps on a completion channel. */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "verbs/common.h"

/* The device keeps its copies of channels' descriptors from this number up. */
#define HIGH_NUMBER 512

static bool is_eventfd(int descriptor)
{
	char path[64], target[64] = "";

	snprintf(path, sizeof(path), "/proc/self/fd/%d", descriptor);
	return readlink(path, target, sizeof(target) - 1) > 0 && strstr(target, "eventfd");
}

static unsigned copied_descriptors(void)
{
	unsigned count = 0;

	for (int descriptor = HIGH_NUMBER; descriptor < 2 * HIGH_NUMBER; descriptor++)
		count += is_eventfd(descriptor);
	return count;
}

static void arm_for_message(const struct endpoint *e)
{
	post_receive(e);
	assert_ok(ibv_req_notify_cq(e->recv_cq, 0));
}

static void await_message(const struct endpoint *e)
{
	struct ibv_wc wc;

	assert_ptr_equal(next_notification(e->channel), e->recv_cq);
	assert_int_equal(ibv_poll_cq(e->recv_cq, 1, &wc), 1);
}

/* Both processes call this. The first such message gets the sender the channel's descriptor. */
static void wake_once(struct peer *peer, const struct endpoint *e, bool sending)
{
	if (!sending)
		arm_for_message(e);
	barrier(peer);
	if (sending)
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
	else
		await_message(e);
}

static void introduce(struct peer *peer, const struct endpoint *e, bool sending)
{
	unsigned before = copied_descriptors();

	wake_once(peer, e, sending);
	if (sending)
		wait_until(copied_descriptors() > before);
	barrier(peer);
}

static void receive_stopped(struct peer *peer)
{
	struct endpoint *e = connect_to(peer, .with_channel = true);

	introduce(peer, e, false);
	post_receive(e);
	arm_for_message(e);
	tell_number(peer, e->channel->fd);
	await_message(e);
	expect_completion(e->recv_cq, IBV_WC_SUCCESS);
	assert_false(is_readable(e->channel->fd, 0));
}

/* No thread of a stopped process runs, so the signal can only be the sender's. */
TEST(wake_up__needs_no_thread_of_the_receiver)
{
	struct peer *receiver = spawn(receive_stopped);
	struct endpoint *e = connect_to(receiver);
	char path[64];

	introduce(receiver, e, true);
	snprintf(path, sizeof(path), "/proc/%d/fdinfo/%d", receiver->pid,
		 (int)hear_number(receiver));
	stop_peer(receiver);
	perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
	perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
	char *info = read_text(path);

	assert_int_equal(
		strtoul(strstr(info, "eventfd-count:") + strlen("eventfd-count:"), NULL, 16), 1);
	free(info);
	continue_peer(receiver);
}

/* The receiver races each arming against the sender, which may still be inside its post. */
TEST_PAIR(wake_up__never_comes_for_a_message_polled_before_the_arming)
{
	struct endpoint *e = connect_to(peer, .with_channel = true);

	post_receive(e);
	for (int round = 0; round < 2000; round++) {
		if (is_first(peer)) {
			perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
			expect_completion(e->recv_cq, IBV_WC_SUCCESS);
			post_receive(e);
			continue;
		}
		if (round % 2)
			await_message(e);
		else
			expect_completion(e->recv_cq, IBV_WC_SUCCESS);
		if (round % 2 == 0)
			assert_ok(ibv_req_notify_cq(e->recv_cq, 0));
		post_receive(e);
		assert_false(is_readable(e->channel->fd, 0));
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
	}
}

static void halt_here(int signal)
{
	(void)signal;
	kill(getpid(), SIGSTOP);
	for (;;)
		pause();
}

static bool is_stopped(const struct peer *peer)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/stat", peer->pid);
	char *status = read_text(path);
	bool stopped = strstr(status, ") T ");

	free(status);
	return stopped;
}

/* It fires the CQ, and stops in place of signalling the channel. */
static void send_and_halt(struct peer *peer)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_write, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
		BPF_JUMP(BPF_JMP | BPF_JGE, HIGH_NUMBER, 0, 1),
		BPF_STMT(BPF_RET, SECCOMP_RET_TRAP),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};
	struct endpoint *e = connect_to(peer);

	introduce(peer, e, true);
	signal(SIGSYS, halt_here);
	assert_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	assert_ok(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
			&(struct sock_fprog){COUNT(filter), filter}));
	hear_number(peer);
	post(e, IBV_WR_SEND);
	fail_with("the sender did not signal the channel itself");
}

static struct endpoint *fire_without_signal(struct peer *sender)
{
	struct endpoint *e = connect_to(sender, .with_channel = true);

	introduce(sender, e, false);
	arm_for_message(e);
	tell_number(sender, 0);
	wait_until(is_stopped(sender));
	assert_false(is_readable(e->channel->fd, 0));
	return e;
}

static void send_when_told(struct peer *peer)
{
	struct endpoint *e = connect_to(peer);

	hear_number(peer);
	perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
	idle_until_joined(peer);
}

TEST(wake_up__comes_although_its_sender_dies_before_the_signal)
{
	struct peer *sender = spawn(send_and_halt);
	struct endpoint *e = fire_without_signal(sender);

	kill_peer(sender);
	await_message(e);
}

TEST(wake_up__for_another_sender_is_not_held_up_by_a_stopped_one)
{
	struct peer *sender = spawn(send_and_halt), *other = spawn(send_when_told);
	struct endpoint *e = fire_without_signal(sender);
	struct endpoint *second = connect_to(other, .beside = e);

	post_receive(second);
	tell_number(other, 0);
	await_message(e);
	expect_completion(e->recv_cq, IBV_WC_SUCCESS);
	kill_peer(sender);
}

TEST(wake_up__for_another_cq_is_not_held_up_by_a_stopped_sender)
{
	struct peer *sender = spawn(send_and_halt);
	struct endpoint *e = fire_without_signal(sender);

	assert_ok(ibv_req_notify_cq(e->send_cq, 0));
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .length = 0);
	assert_ptr_equal(next_notification(e->channel), e->recv_cq);
	assert_ptr_equal(next_notification(e->channel), e->send_cq);
	kill_peer(sender);
}

TEST_PAIR(channel__gives_events_in_the_order_of_their_completions)
{
	struct endpoint *e = connect_to(peer, .with_channel = true);

	introduce(peer, e, is_first(peer));
	for (int send_first = 0; send_first < 2; send_first++) {
		if (!is_first(peer)) {
			arm_for_message(e);
			assert_ok(ibv_req_notify_cq(e->send_cq, 0));
		}
		for (int step = 0; step < 2; step++) {
			barrier(peer);
			if (is_first(peer) == (step == send_first))
				perform(e, IBV_WC_SUCCESS,
					is_first(peer) ? IBV_WR_SEND : IBV_WR_RDMA_WRITE);
		}
		barrier(peer);
		if (is_first(peer))
			continue;
		assert_ptr_equal(next_notification(e->channel),
				 send_first ? e->send_cq : e->recv_cq);
		assert_ptr_equal(next_notification(e->channel),
				 send_first ? e->recv_cq : e->send_cq);
		expect_completion(e->recv_cq, IBV_WC_SUCCESS);
	}
}

TEST_PAIR(wake_up__is_withdrawn_with_its_cq_and_the_sender_lets_go)
{
	struct endpoint *e = connect_to(peer, .with_channel = true);

	introduce(peer, e, is_first(peer));
	if (!is_first(peer))
		arm_for_message(e);
	barrier(peer);
	if (is_first(peer))
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
	else
		assert_true(is_readable(e->channel->fd, TIMEOUT_MS));
	barrier(peer);
	assert_ok(ibv_destroy_qp(e->qp));
	assert_ok(ibv_destroy_cq(e->recv_cq));
	assert_false(is_readable(e->channel->fd, 0));
	assert_ok(ibv_destroy_cq(e->send_cq));
	assert_ok(ibv_destroy_comp_channel(e->channel));
	wait_until(!copied_descriptors());
}

TEST_PAIR(wake_up__borrows_at_most_an_eighth_of_the_descriptors)
{
	enum {
		LIMIT = 640,
		CHANNELS = 100
	};
	assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, LIMIT}));
	for (int i = 0; i < CHANNELS; i++) {
		struct endpoint *e =
			connect_to(peer, .with_channel = !is_first(peer), .size = 4096);

		wake_once(peer, e, is_first(peer));
		wake_once(peer, e, is_first(peer));
	}
	if (is_first(peer))
		wait_until(copied_descriptors() == LIMIT / 8);
}

TEST_PAIR(wake_up__spares_a_file_that_has_taken_the_descriptors_number)
{
	struct endpoint *e = connect_to(peer, .with_channel = true);
	FILE *file = tmpfile();
	struct stat status;

	introduce(peer, e, is_first(peer));
	wake_once(peer, e, is_first(peer));
	for (int descriptor = HIGH_NUMBER; descriptor < 2 * HIGH_NUMBER; descriptor++)
		if (is_eventfd(descriptor))
			assert_int_equal(dup2(fileno(file), descriptor), descriptor);
	sleep_ms(1);
	wake_once(peer, e, is_first(peer));
	wake_once(peer, e, is_first(peer));
	assert_ok(fstat(fileno(file), &status));
	assert_int_equal(status.st_size, 0);
	fclose(file);
}

static atomic_int events_taken;

static void *take_events(void *channel)
{
	struct ibv_cq *cq;
	void *context;

	while (!ibv_get_cq_event(channel, &cq, &context)) {
		ibv_ack_cq_events(cq, 1);
		events_taken++;
	}
	fail_with("ibv_get_cq_event failed");
}

TEST_PAIR(channel__gives_each_event_to_one_of_its_readers_until_they_are_cancelled)
{
	struct endpoint *e = connect_to(peer, .with_channel = true);
	pthread_t readers[3];

	for (size_t i = 0; i < COUNT(readers); i++)
		assert_ok(pthread_create(&readers[i], NULL, take_events, e->channel));
	for (int round = 1; round <= 100; round++) {
		arm_for_message(e);
		assert_ok(ibv_req_notify_cq(e->send_cq, 0));
		barrier(peer);
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
		expect_completion(e->recv_cq, IBV_WC_SUCCESS);
		wait_until(events_taken >= 2 * round);
	}
	for (size_t i = 0; i < COUNT(readers); i++) {
		assert_ok(pthread_cancel(readers[i]));
		assert_ok(pthread_join(readers[i], NULL));
	}
	assert_int_equal(events_taken, 200);
	assert_false(is_readable(e->channel->fd, 0));
}

/* The manual does not promise this, but a ConnectX does it, and programs rely on it. */
TEST(notify__at_once_for_an_unpolled_entry_that_came_after_the_last_event)
{
	struct endpoint *e = open_endpoint(.with_channel = true);

	connect_locally(e, e);
	assert_ok(ibv_req_notify_cq(e->send_cq, 0));
	post(e, IBV_WR_RDMA_WRITE);
	next_notification(e->channel);
	assert_ok(ibv_req_notify_cq(e->send_cq, 0));
	assert_false(is_readable(e->channel->fd, QUIET_MS));

	post(e, IBV_WR_RDMA_WRITE);
	next_notification(e->channel);
	post(e, IBV_WR_RDMA_WRITE);
	sleep_ms(QUIET_MS);
	assert_ok(ibv_req_notify_cq(e->send_cq, 1));
	assert_false(is_readable(e->channel->fd, QUIET_MS));
	assert_ok(ibv_req_notify_cq(e->send_cq, 0));
	assert_ptr_equal(next_notification(e->channel), e->send_cq);
}
