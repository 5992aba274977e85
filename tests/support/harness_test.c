/* The harness itself. CMakeLists.txt expects each must_fail case to fail. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/harness.h"

static void echo(struct peer *parent)
{
	fputs("listening\n", stderr);
	tell_number(parent, hear_number(parent) + 1);
	idle_until_joined(parent);
}

static void *sleep_for_ever(void *unused)
{
	pause();
	return unused;
}

static void assert_wrongly(struct peer *parent)
{
	assert_int_equal(parent->pid, 0);
}

TEST_PAIR(exchange__between_two_processes, .each = EACH_MEMORY, .env = "COLOUR=green")
{
	assert_int_equal(exchange_number(peer, getpid()), peer->pid);
	assert_int_not_equal(exchange_number(peer, is_first(peer)), is_first(peer));
	assert_string_equal(getenv("COLOUR"), "green");
	assert_non_null(getenv("ANYVERBS_MEMORY"));
}

TEST(spawn__from_a_process_with_threads)
{
	pthread_t thread;

	assert_ok(pthread_create(&thread, NULL, sleep_for_ever, NULL));
	struct peer *child = spawn(echo);
	expect_stderr(child, "listening");
	stop_peer(child);
	tell_number(child, 6);
	assert_false(is_readable(child->socket, 20));
	continue_peer(child);
	assert_int_equal(hear_number(child), 7);
	kill_peer(spawn(echo));
}

TEST(must_fail__assertion_in_a_child)
{
	spawn(assert_wrongly);
}

TEST(must_fail__hang, .seconds = 1)
{
	pause();
}

TEST(must_fail__wrong_byte)
{
	uint8_t bytes[13];

	fill_pattern(bytes, sizeof(bytes), 1);
	bytes[12]++;
	expect_pattern(bytes, sizeof(bytes), 1);
}
