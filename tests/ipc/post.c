#include "post.h"

#include <string.h>

#include "os/clock.h"

struct post post;

static void take_message(struct av_peer *from, const void *data, size_t length, int fd)
{
	uintptr_t expected = (uintptr_t)from->data[AV_SERVICE_INSPECT];

	assert_int_equal(from->state, AV_PEER_UP);
	assert_int_equal(*(const uint32_t *)data, expected);
	expect_pattern((const uint32_t *)data + 1, length - sizeof(uint32_t), expected);
	from->data[AV_SERVICE_INSPECT] = av_pointer(expected + 1);
	post.last_fd = fd;
	post.messages++;
}

static void count_up(struct av_peer *peer AV_UNUSED)
{
	post.ups++;
}

static void count_gone(struct av_peer *peer)
{
	assert_false(av_fabric_alive(peer->id));
	post.messages_when_gone = post.messages;
	post.gones++;
}

static void count_forget(struct av_peer *peer AV_UNUSED)
{
	post.forgets++;
}

void join_fabric(void)
{
	static const struct av_service_ops ops = {take_message, count_up, count_gone, count_forget};

	av_peer_serve(AV_SERVICE_INSPECT, &ops);
	assert_ok(av_fabric_join());
}

av_member_id introduce(struct peer *other)
{
	join_fabric();
	return (av_member_id)exchange_number(other, av_fabric_self());
}

struct av_peer *reach_member(av_member_id member)
{
	struct av_peer *peer = av_peer_get(member);

	assert_non_null(peer);
	assert_true(av_peer_await(peer, av_now() + TIMEOUT_MS * AV_MILLISECOND));
	return peer;
}

int send_message(struct av_peer *to, uint32_t number, size_t length)
{
	uint32_t message[AV_MESSAGE_MAX / sizeof(uint32_t)] = {number};

	fill_pattern(message + 1, length - sizeof(number), number);
	return av_peer_send(to, AV_SERVICE_INSPECT, message, length, -1);
}

void idle_member(struct peer *parent)
{
	introduce(parent);
	idle_until_joined(parent);
}

static uint64_t cpu_ms(void)
{
	struct timespec used;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
	return (uint64_t)used.tv_sec * 1000 + (uint64_t)used.tv_nsec / AV_MILLISECOND;
}

uint64_t cpu_ms_during_sleep(unsigned milliseconds)
{
	uint64_t before = cpu_ms();

	sleep_ms(milliseconds);
	return cpu_ms() - before;
}
