/* Doctor's self-test. The two ends are siblings, as a user's server and client would be. */
#include "programs/cli/self_test.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/util.h"

#define BYTES 65536U
#define SECONDS_ALLOWED 20
#define TIMING (50 * AV_MILLISECOND)
#define ACCESS                                                                       \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC)

/* The parentheses keep the header's macros of the same names away. */
#define CALL(name, ...) ((__typeof__(&(name)))function(#name))(__VA_ARGS__)

struct card {
	uint64_t address;
	uint32_t rkey, qp_number;
	uint16_t lid;
};

/* Each child is one end. */
static struct av_self_test *result;
static void *library;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_mr *mr;
static uint64_t *words;
static struct card remote;

/* The first failure is the cause; the other end then fails for want of a peer. */
static void require(bool holds, const char *step)
{
	if (holds)
		return;
	if (!*result->failure)
		snprintf(result->failure, sizeof(result->failure), "%s", step);
	_exit(EXIT_FAILURE);
}

static void *function(const char *name)
{
	void *address = dlsym(library, name);

	require(address, "the library lacks a function");
	return address;
}

static void swap(int socket, const void *ours, void *theirs, size_t size)
{
	require(send(socket, ours, size, MSG_NOSIGNAL) == (ssize_t)size &&
			recv(socket, theirs, size, MSG_WAITALL) == (ssize_t)size,
		"the other process ended");
}

static struct card open_end(void)
{
	struct ibv_device **devices = CALL(ibv_get_device_list, NULL);
	struct ibv_context *context = devices && *devices ? CALL(ibv_open_device, *devices) : NULL;
	struct ibv_port_attr port;

	require(context, "the device cannot be opened");
	struct ibv_pd *pd = CALL(ibv_alloc_pd, context);

	cq = CALL(ibv_create_cq, context, 4, NULL, NULL, 0);
	words = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	require(pd && cq && words != MAP_FAILED, "a PD or a CQ cannot be made");
	mr = CALL(ibv_reg_mr, pd, words, BYTES, ACCESS);
	require(mr, "memory cannot be registered");
	qp = CALL(ibv_create_qp, pd,
		  &(struct ibv_qp_init_attr){.send_cq = cq,
					     .recv_cq = cq,
					     .cap = {2, 2, 1, 1},
					     .qp_type = IBV_QPT_RC,
					     .sq_sig_all = 1});
	require(qp && !CALL(ibv_query_port, context, 1, (void *)&port), "a QP cannot be made");
	return (struct card){(uintptr_t)words, mr->rkey, qp->qp_num, port.lid};
}

static void connect_end(void)
{
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT,
	};
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = ACCESS,
		.ah_attr = {.dlid = remote.lid, .port_num = 1},
		.path_mtu = IBV_MTU_4096,
		.dest_qp_num = remote.qp_number,
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.retry_cnt = 7,
		.timeout = 18,
	};

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		require(!CALL(ibv_modify_qp, qp, &attr, IBV_QP_STATE | masks[attr.qp_state]),
			"the QPs cannot be connected");
}

static void await_completion(void)
{
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(cq, 1, &wc)))
		av_cpu_relax();
	require(count == 1 && !wc.status, "a request failed");
}

static void perform(enum ibv_wr_opcode opcode, uint32_t length)
{
	struct ibv_sge sge = {(uintptr_t)words, length, mr->lkey};
	struct ibv_send_wr wr = {.sg_list = &sge,
				 .num_sge = 1,
				 .opcode = opcode,
				 .wr.rdma = {remote.address, remote.rkey}},
			   *bad;

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.compare_add = 1;
		wr.wr.atomic.rkey = remote.rkey;
	}
	require(!ibv_post_send(qp, &wr, &bad), "a request cannot be posted");
	await_completion();
}

/* In nanoseconds for each. */
static double time_writes(uint32_t length)
{
	uint64_t start = av_now(), count = 0;

	for (; av_now() - start < TIMING; count += 16)
		for (int i = 0; i < 16; i++)
			perform(IBV_WR_RDMA_WRITE, length);
	return (double)(av_now() - start) / (double)count;
}

/* Whether each word from the second on holds its own index, and the first holds this. */
static bool holds_pattern(uint64_t first)
{
	for (size_t i = 1; i < BYTES / sizeof(*words); i++)
		if (words[i] != i)
			return false;
	return words[0] == first;
}

static void be_requester(void)
{
	for (size_t i = 0; i < BYTES / sizeof(*words); i++)
		words[i] = i;
	perform(IBV_WR_RDMA_WRITE, BYTES);
	result->small_write_us = time_writes(sizeof(*words)) / AV_MICROSECOND;
	result->large_write_gb_per_s = BYTES / time_writes(BYTES);
	perform(IBV_WR_ATOMIC_FETCH_AND_ADD, sizeof(*words));
	memset(words, 0, BYTES);
	perform(IBV_WR_RDMA_READ, BYTES);
	require(holds_pattern(1), "a READ did not give what was written and added");
	words[0] = BYTES;
	perform(IBV_WR_SEND, BYTES);
}

static _Noreturn void be_end(const char *path, const char *memory, int socket, bool requester)
{
	static const char *const unwanted[] = {"ANYVERBS_LINK",  "ANYVERBS_NET",  "ANYVERBS_ALLOW",
					       "ANYVERBS_FAULT", "ANYVERBS_PCAP", "ANYVERBS_CHECK"};
	char turn = 0;

	alarm(SECONDS_ALLOWED);
	for (size_t i = 0; i < AV_COUNT(unwanted); i++)
		unsetenv(unwanted[i]);
	setenv("ANYVERBS_MEMORY", memory, 1);
	library = dlopen(path, RTLD_NOW);
	require(library, library ? "" : dlerror());
	struct card local = open_end();
	struct ibv_sge sge = {local.address, BYTES, mr->lkey};
	struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1}, *bad;

	swap(socket, &local, &remote, sizeof(local));
	connect_end();
	require(!ibv_post_recv(qp, &wr, &bad), "a receive cannot be posted");
	swap(socket, &turn, &turn, 1);
	if (requester)
		be_requester();
	swap(socket, &turn, &turn, 1);
	if (!requester) {
		await_completion();
		require(holds_pattern(BYTES), "a SEND arrived damaged");
	}
	_exit(EXIT_SUCCESS);
}

struct av_self_test av_run_self_test(const char *path, const char *memory)
{
	struct av_self_test outcome = {"the test's processes cannot be started", 0, 0};
	pid_t children[2];
	int sockets[2];
	bool passed = true;

	result = mmap(NULL, sizeof(*result), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	if (result == MAP_FAILED || socketpair(AF_UNIX, SOCK_STREAM, 0, sockets))
		return outcome;
	fflush(stdout);
	for (int i = 0; i < 2; i++) {
		children[i] = fork();
		if (!children[i]) {
			if (!i)
				close(sockets[1]);
			be_end(path, memory, sockets[i], i);
		}
		close(sockets[i]);
	}
	for (int i = 0, status; i < 2; i++)
		passed &= children[i] > 0 && waitpid(children[i], &status, 0) > 0 && !status;
	outcome = *result;
	if (!passed && !*outcome.failure)
		snprintf(outcome.failure, sizeof(outcome.failure), "a process hung or was killed");
	munmap(result, sizeof(*result));
	return outcome;
}
