/*
 * Usage: traffic STEP...
 *
 * Known amounts of traffic, for test_summary.py. `serve` and `call` are two programs, with the two
 * ends of a stream socket as standard input.
 */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/endpoint.h"

#define SIZE (64 << 10)

static struct peer other = {.socket = STDIN_FILENO};
static struct endpoint *a, *b;

static void connect_both(void)
{
	a = open_endpoint();
	b = open_endpoint();
	connect_locally(a, b);
}

static void write_sixteen_times(void)
{
	for (int i = 0; i < 15; i++)
		post(a, IBV_WR_RDMA_WRITE, .length = SIZE, .flags = 0);
	perform(a, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .length = SIZE);
}

static void send_once(void)
{
	post_receive(b);
	perform(a, IBV_WC_SUCCESS, IBV_WR_SEND, .length = 100);
	expect_completion(b->recv_cq, IBV_WC_SUCCESS);
}

static void fail_once(void)
{
	perform(a, IBV_WC_LOC_PROT_ERR, IBV_WR_RDMA_WRITE, .lkey = 0);
}

static void serve(void)
{
	connect_to(&other);
	barrier(&other);
}

static void call(void)
{
	a = connect_to(&other);
	write_sixteen_times();
	perform(a, IBV_WC_SUCCESS, IBV_WR_RDMA_READ, .length = SIZE);
	barrier(&other);
}

static void open_only(void)
{
	open_device();
}

/* The child takes the remaining steps, and the parent succeeds however that ends. */
static void continue_in_child(void)
{
	pid_t child = fork();

	if (child)
		exit(waitpid(child, NULL, 0) != child);
}

static void linger(void)
{
	sleep_ms(1000);
}

static void die(void)
{
	raise(SIGKILL);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*take)(void);
	} steps[] = {
		{"open", open_only}, {"connect", connect_both},   {"write", write_sixteen_times},
		{"send", send_once}, {"fail", fail_once},         {"serve", serve},
		{"call", call},      {"fork", continue_in_child}, {"linger", linger},
		{"die", die},
	};
	const size_t count = sizeof(steps) / sizeof(*steps);

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	for (char **name = argv + 1; name < argv + argc; name++) {
		size_t i = 0;

		while (i < count && strcmp(*name, steps[i].name) != 0)
			i++;
		assert_in_range(i, 0, count - 1);
		steps[i].take();
	}
	return 0;
}
