#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ipc/directory.h"
#include "ipc/location.h"
#include "post.h"

TEST(fabric_join__sweeps_dead_members)
{
	struct peer *child = spawn(idle_member);
	av_member_id id = introduce(child);
	unsigned entries = count_entries(av_fabric_directory());
	char name[16];
	int pid;

	kill_peer(child);
	assert_false(av_fabric_alive(id));
	assert_int_not_equal(introduce(spawn(idle_member)), id);
	assert_int_equal(count_entries(av_fabric_directory()), entries);
	assert_true(av_fabric_describe(id, &pid, name));
	assert_int_equal(pid, child->pid);
}

static void leave_traces(struct peer *parent)
{
	join_fabric();
	*(int *)av_fabric_map_table("trace", sizeof(int)) = 7;
	*(int *)av_fabric_map_table("kept-trace", sizeof(int)) = 8;
	tell_number(parent, av_block_claim());
	idle_until_joined(parent);
}

TEST(fabric_join__clears_a_dead_fabric_but_no_other_file)
{
	struct peer *child = spawn(leave_traces);

	hear_number(child);
	kill_peer(child);
	assert_ok(av_location_settle());
	assert_ok(close(av_directory_open("notes.txt", true)));
	join_fabric();
	assert_int_equal(count_entries(av_fabric_directory()), 4);
	assert_int_equal(*(int *)av_fabric_map_table("kept-trace", sizeof(int)), 8);
	assert_int_equal(*(int *)av_fabric_map_table("trace", sizeof(int)), 0);
}

TEST(fabric_join__another_version)
{
	struct peer *child = spawn(leave_traces);
	uint32_t version;

	hear_number(child);
	assert_ok(av_location_settle());

	int fd = av_directory_open(AV_ROSTER_FILE, false);

	assert_int_equal(pread(fd, &version, sizeof(version), 0), sizeof(version));
	version ^= 1;
	assert_int_equal(pwrite(fd, &version, sizeof(version), 0), sizeof(version));
	assert_int_equal(av_fabric_join(), EPROTO);
	expect_stderr(NULL, "another version of anyverbs");
	kill_peer(child);
	assert_ok(av_fabric_join());
}

TEST(check_directory__unusable)
{
	assert_ok(chdir(scratch_directory()));
	assert_ok(av_check_private_directory("new"));
	assert_ok(chmod("new", 0755));
	assert_int_equal(av_check_private_directory("new"), EACCES);
	expect_stderr(NULL, "open to other users (mode 755)");
	assert_ok(close(creat("file", 0600)));
	assert_int_equal(av_check_private_directory("file"), ENOTDIR);
	assert_int_equal(av_check_private_directory("no/parent"), ENOENT);
	assert_int_equal(av_check_private_directory("/"), EACCES);
	expect_stderr(NULL, "belongs to another user");
}

static void meet(struct peer *other)
{
	reach_member(introduce(other));
	barrier(other);
}

static void meet_a_child(struct peer *parent AV_UNUSED)
{
	meet(spawn(meet));
}

TEST(fabric_join__path_longer_than_a_socket_address)
{
	char setting[PATH_MAX];

	(void)snprintf(setting, sizeof(setting), "ANYVERBS_FABRIC=%s/%0200d", scratch_directory(),
		       0);
	join(spawn_with(meet_a_child, setting));
}

TEST(block_claim__reuses_late_and_recovers_from_the_dead)
{
	join_fabric();

	struct peer *child = spawn(leave_traces);
	uint32_t theirs = (uint32_t)hear_number(child);
	uint32_t first = av_block_claim();
	uint32_t count = 0;
	uint32_t last = 0;

	assert_int_equal(*(int *)av_fabric_map_table("trace", sizeof(int)), 7);
	av_block_release(first);
	av_block_release(theirs);
	assert_int_equal(av_block_owner(first), av_fabric_self());
	for (uint32_t block; (block = av_block_claim()); last = block)
		count++;
	assert_int_equal(count, AV_NUMBER_BLOCKS - 3);
	assert_int_equal(last, first);
	kill_peer(child);
	assert_int_equal(av_block_claim(), theirs);
}
