/* Programs that fork, exec, close every descriptor or run short of them. */
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ipc/arena.h"
#include "os/engine.h"
#include "post.h"

static void fork_a_survivor(struct peer *parent)
{
	av_member_id grandparent = introduce(parent);
	av_member_id before = av_fabric_self();
	struct av_peer *inherited = reach_member(grandparent);
	char *block = av_arena_alloc(64);

	*block = 1;
	if (fork())
		idle_until_joined(parent);
	assert_int_equal(inherited->state, AV_PEER_GONE);
	assert_int_equal(*block, 0);
	join_fabric();
	av_arena_free(block, 64);
	assert_int_not_equal(av_fabric_self(), before);
	assert_ok(send_message(reach_member(grandparent), 0, 8));
	/* It must outlive its parent, and the case too, so that just one death is counted. */
	wait_until(post.gones);
	_exit(0);
}

TEST(fork__the_child_is_a_new_member_and_hides_no_death)
{
	struct peer *child = spawn(fork_a_survivor);
	av_member_id id = introduce(child);

	wait_until(post.messages == 1);
	kill_peer(child);
	wait_until(post.gones == 1);
	assert_false(av_fabric_alive(id));
}

static void become_sleep(struct peer *parent)
{
	reach_member(introduce(parent));
	execlp("sleep", "sleep", "60", NULL);
}

TEST(exec__ends_the_membership)
{
	struct peer *child = spawn(become_sleep);

	introduce(child);
	wait_until(post.gones == 1);
	kill_peer(child);
}

#define REUSED_DESCRIPTORS 64

static _Atomic bool expired;

static void note_expiry(struct av_timer *timer AV_UNUSED)
{
	expired = true;
}

static void close_everything(struct peer *parent)
{
	static struct av_timer timer = {.expired = note_expiry};
	struct av_peer *other = reach_member(introduce(parent));
	int file = memfd_create("the program's", 0);
	struct stat status;

	barrier(parent);
	for (int fd = STDERR_FILENO + 1; fd < REUSED_DESCRIPTORS; fd++)
		if (fd != parent->socket && fd != file)
			assert_int_equal(dup2(file, fd), fd);
	assert_int_equal(send_message(other, 0, 8), ECONNRESET);
	av_timer_arm(&timer, 1);
	wait_until(expired);
	expect_stderr(NULL, "has closed the device's descriptors");
	assert_true(av_fabric_alive(other->id));
	assert_in_range(cpu_ms_during_sleep(100), 0, 20);
	for (int fd = STDERR_FILENO + 1; fd < REUSED_DESCRIPTORS; fd++) {
		assert_ok(fstat(fd, &status));
		assert_int_equal(status.st_size, 0);
		assert_true(fd == parent->socket || S_ISREG(status.st_mode));
	}
	barrier(parent);
	idle_until_joined(parent);
}

TEST(member__that_closes_and_reuses_all_descriptors_lives_on)
{
	struct peer *child = spawn(close_everything);
	struct av_peer *other = reach_member(introduce(child));

	barrier(child);
	barrier(child);
	assert_int_equal(other->state, AV_PEER_UP);
	kill_peer(child);
	wait_until(post.gones == 1);
}

static void limit_descriptors(rlim_t count)
{
	struct rlimit limit;

	assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = count;
	assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
}

static void call_parent(struct peer *parent)
{
	av_member_id id = introduce(parent);

	barrier(parent);
	assert_ok(send_message(av_peer_get(id), 0, 8));
	idle_until_joined(parent);
}

TEST(handshake__waits_out_a_shortage_of_descriptors)
{
	struct peer *child = spawn(call_parent);

	introduce(child);

	rlim_t in_use = count_entries("/proc/self/fd") - 1;

	limit_descriptors(in_use);
	barrier(child);
	for (rlim_t spare = 0; spare < 3; spare++) {
		limit_descriptors(in_use + spare);
		assert_in_range(cpu_ms_during_sleep(60), 0, 20);
	}
	limit_descriptors(1024);
	wait_until(post.messages == 1);
}

TEST(peer_get__256_peers_within_1024_descriptors)
{
	av_member_id parent;
	int done[2];
	char end;

	limit_descriptors(1024);
	join_fabric();
	parent = av_fabric_self();
	assert_ok(pipe(done));
	for (int i = 0; i < 256; i++) {
		if (fork())
			continue;
		close(done[1]);
		join_fabric();
		assert_ok(send_message(av_peer_get(parent), 0, 8));
		_exit(read(done[0], &end, 1) < 0);
	}
	wait_until(post.messages == 256);
	assert_in_range(cpu_ms_during_sleep(100), 0, 5);
	close(done[1]);
	wait_until(post.forgets == 256);
	assert_in_range(count_entries("/proc/self/fd"), 0, 20);
}
