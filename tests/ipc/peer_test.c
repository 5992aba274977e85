#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "ipc/arena.h"
#include "os/clock.h"
#include "post.h"

TEST_PAIR(peer_get__shares_arena_and_pages_file)
{
	av_member_id id = introduce(peer);
	uint32_t *word = av_arena_alloc(sizeof(*word));
	uint32_t seen = 0;

	*word = av_fabric_self();
	assert_int_equal(pwrite(av_self->pages_fd, word, sizeof(*word), 0), sizeof(*word));

	uint32_t offset = (uint32_t)exchange_number(peer, av_arena_offset(word));
	struct av_peer *other = reach_member(id);

	assert_int_equal(other->pid, peer->pid);
	assert_int_equal(*(uint32_t *)av_arena_at(other->arena, offset, sizeof(*word)), id);
	assert_int_equal(pread(other->pages_fd, &seen, sizeof(seen), 0), sizeof(seen));
	assert_int_equal(seen, id);
	assert_errno(ftruncate(other->pages_fd, 0), EPERM);
	av_peer_put(other);
}

TEST_PAIR(peer_send__with_a_descriptor)
{
	struct av_peer *other = av_peer_get(introduce(peer));
	int fd = eventfd(0, 0);

	assert_ok(av_peer_send(other, AV_SERVICE_INSPECT, &(uint32_t){0}, sizeof(uint32_t), fd));
	wait_until(post.messages == 1);
	assert_ok(eventfd_write(post.last_fd, 1));
	assert_true(is_readable(fd, TIMEOUT_MS));
	assert_int_equal(av_peer_send(other, AV_SERVICE_INSPECT, "", AV_MESSAGE_MAX + 1, -1),
			 EMSGSIZE);
}

TEST(peer_send__to_itself)
{
	join_fabric();
	assert_ptr_equal(av_peer_get(av_fabric_self()), av_self);
	for (uint32_t i = 0; i < 200; i++)
		assert_ok(send_message(av_self, i, 4 + random_below(AV_MESSAGE_MAX - 3)));
	wait_until(post.messages == 200);
}

static void expect_2000_messages(struct peer *parent)
{
	introduce(parent);
	wait_until(post.messages == 2000);
	barrier(parent);
}

TEST(peer_send__to_a_stopped_process_never_blocks)
{
	struct peer *child = spawn(expect_2000_messages);
	av_member_id id = introduce(child);

	stop_peer(child);

	struct av_peer *other = av_peer_get(id);

	for (uint32_t i = 0; i < 1000; i++)
		assert_ok(send_message(other, i, AV_MESSAGE_MAX));
	assert_false(av_peer_await(other, av_now() + 5 * AV_MILLISECOND));
	assert_true(av_fabric_alive(id));
	continue_peer(child);
	reach_member(id);
	stop_peer(child);
	for (uint32_t i = 1000; i < 2000; i++)
		assert_ok(send_message(other, i, AV_MESSAGE_MAX));
	continue_peer(child);
	barrier(child);
}

static void write_and_exit(struct peer *parent)
{
	struct av_peer *other = reach_member(introduce(parent));

	for (uint32_t i = 0; i < 100; i++)
		assert_ok(send_message(other, i, 8));
}

TEST(gone__follows_the_last_message)
{
	struct peer *child = spawn(write_and_exit);
	av_member_id id = introduce(child);

	join(child);
	wait_until(post.forgets == 1);
	assert_int_equal(post.messages_when_gone, 100);
	assert_null(av_peer_get(id));
}

static void count_visit(struct av_peer *visited AV_UNUSED, void *count)
{
	++*(unsigned *)count;
}

static unsigned count_peers(void)
{
	unsigned count = 0;

	av_peer_each(count_visit, &count);
	return count;
}

TEST(gone__when_killed_keeps_the_arena_until_the_last_put)
{
	struct peer *child = spawn(idle_member);
	struct av_peer *other = reach_member(introduce(child));

	assert_int_equal(count_peers(), 2);
	kill_peer(child);
	wait_until(post.gones == 1);
	assert_int_equal(count_peers(), 1);
	assert_int_equal(send_message(other, 0, 8), ECONNRESET);
	assert_int_equal(av_arena_header(other->arena)->epoch, 0);
	assert_int_equal(post.forgets, 0);
	av_peer_put(other);
	wait_until(post.forgets == 1);
}

TEST(gone__before_it_came_up)
{
	struct peer *child = spawn(idle_member);
	av_member_id id = introduce(child);

	stop_peer(child);

	struct av_peer *other = av_peer_get(id);

	kill_peer(child);
	assert_false(av_peer_await(other, AV_NEVER));
	wait_until(post.gones == 1);
	assert_int_equal(post.ups, 0);
	av_peer_put(other);
}

enum {
	CROWD = 32,
	CROWD_DESCRIPTORS = 160 /* enough to hold, but far fewer than the hellos carry */
};

static void greet_everyone(struct peer *parent)
{
	static av_member_id members[AV_MAX_MEMBERS];

	assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){CROWD_DESCRIPTORS, CROWD_DESCRIPTORS}));
	join_fabric();

	unsigned descriptors = count_entries("/proc/self/fd");

	barrier(parent);
	hear_number(parent);
	assert_int_equal(av_fabric_members(members), CROWD);
	for (int i = 0; i < CROWD; i++)
		assert_ok(send_message(av_peer_get(members[i]), 0, 8));
	wait_until(post.messages == CROWD && post.ups == CROWD - 1);
	wait_until(count_entries("/proc/self/fd") == descriptors + 2 * (CROWD - 1));
	barrier(parent);
	idle_until_joined(parent);
}

TEST(peer_get__all_call_each_other_at_once)
{
	struct peer *crowd[CROWD];

	for (int i = 0; i < CROWD; i++)
		crowd[i] = spawn(greet_everyone);
	for (int i = 0; i < CROWD; i++)
		barrier(crowd[i]);
	for (int i = 0; i < CROWD; i++)
		tell_number(crowd[i], 0);
	for (int i = 0; i < CROWD; i++)
		barrier(crowd[i]);
}
