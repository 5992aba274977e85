/*
 * Usage: users_daemon STEP..., twice, with the two ends of a stream socket as standard input.
 *
 * Takes the steps of a daemon in the order given. `talk` and `miss` need the other one.
 */
#include <fcntl.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/endpoint.h"

#define PART ((size_t)64 << 10)

static struct peer other = {.socket = STDIN_FILENO};
static struct endpoint *e;

static void open_once(void)
{
	if (!e)
		e = open_endpoint(.size = 3 * PART, .with_channel = true);
}

/* The receive buffer is on the stack, so that one of them is never mapped. */
static void talk(void)
{
	static uint64_t seed;
	uint8_t received[20000];

	open_once();
	if (!seed++)
		connect_endpoint(&other, e);

	struct ibv_mr *mr =
		register_memory(e->pd, received, sizeof(received), IBV_ACCESS_LOCAL_WRITE);

	fill_pattern(e->buffer, PART, seed);
	post_receive(e, .local = received, .length = sizeof(received), .lkey = mr->lkey);
	assert_ok(ibv_req_notify_cq(e->recv_cq, 0));
	barrier(&other);
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .remote = e->remote.address + PART,
		.length = PART);
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_READ, .local = e->buffer + 2 * PART, .length = PART);
	perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .length = sizeof(received));
	next_notification(e->channel);
	expect_completion(e->recv_cq, IBV_WC_SUCCESS);
	expect_pattern(received, sizeof(received), seed);
	expect_pattern(e->buffer + PART, PART, seed);
	expect_pattern(e->buffer + 2 * PART, PART, seed);
	barrier(&other);
	assert_ok(ibv_dereg_mr(mr));
}

static void miss(void)
{
	struct endpoint *lost = connect_to(&other, SHORT_TIMEOUT);

	post_receive(lost);
	barrier(&other);
	perform(lost, IBV_WC_RETRY_EXC_ERR, IBV_WR_SEND);
}

/* A finding for --check, a line for --report, and packets for --pcap. */
static void scribble(void)
{
	struct endpoint *a = open_endpoint(), *b = open_endpoint();

	connect_locally(a, b);
	post(a, IBV_WR_RDMA_WRITE, .length = 4096);
	a->buffer[0]++;
	expect_completion(a->send_cq, IBV_WC_SUCCESS);
}

static void read_sysfs(void)
{
	char *state = read_text("/sys/class/infiniband/anyverbs0/ports/1/state");

	assert_string_equal(state, "4: ACTIVE\n");
	free(state);
}

static void open_xrc_domain(void)
{
	struct ibv_xrcd_init_attr attr = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = open("/dev/null", O_RDONLY | O_CLOEXEC),
		.oflags = O_CREAT,
	};

	assert_non_null(ibv_open_xrcd(open_device(), &attr));
}

static void continue_in_child(void)
{
	pid_t child = fork();
	int status;

	e = NULL;
	if (!child)
		return;
	assert_int_equal(waitpid(child, &status, 0), child);
	exit(status != 0);
}

static void close_everything(void)
{
	closefrom(STDERR_FILENO + 1);
}

static void clear_environment(void)
{
	assert_ok(clearenv());
}

static void drop_root(const char *how, uid_t user)
{
	assert_ok(setgroups(0, NULL));
	assert_ok(setgid(user));
	if (!strcmp(how, "setuid"))
		assert_ok(setuid(user));
	else if (!strcmp(how, "seteuid"))
		assert_ok(seteuid(user));
	else if (!strcmp(how, "setresuid"))
		assert_ok(setresuid(user, user, user));
	else if (!strcmp(how, "syscall"))
		assert_ok(syscall(SYS_setuid, user));
	assert_int_equal(geteuid(), user);
}

static void take_step(char *step)
{
	static const struct {
		const char *name;
		void (*take)(void);
	} steps[] = {
		{"open", open_once},
		{"talk", talk},
		{"miss", miss},
		{"scribble", scribble},
		{"sysfs", read_sysfs},
		{"xrcd", open_xrc_domain},
		{"fork", continue_in_child},
		{"close", close_everything},
		{"clearenv", clear_environment},
	};
	const char *name = strsep(&step, "=");

	if (step) {
		drop_root(name, (uid_t)strtoul(step, NULL, 10));
		return;
	}
	for (size_t i = 0; i < sizeof(steps) / sizeof(*steps); i++) {
		if (!strcmp(name, steps[i].name)) {
			steps[i].take();
			return;
		}
	}
	fail_with("there is no step \"%s\"", name);
}

int main(int argc, char **argv)
{
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	for (int i = 1; i < argc; i++)
		take_step(argv[i]);
	return 0;
}
