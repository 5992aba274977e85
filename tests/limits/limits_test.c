/* The limits in docs/limits.md: each can be reached, and one more is refused with the reason. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/endpoint.h"

#define MAX_PROCESSES 4096
#define MAX_INLINE 1020

static struct ibv_device_attr limits_of(const struct endpoint *e)
{
	struct ibv_device_attr limits;

	assert_ok(ibv_query_device(e->context, &limits));
	return limits;
}

static void expect_explained(const char *subject, uint64_t limit)
{
	char number[32];

	snprintf(number, sizeof(number), "%ju", (uintmax_t)limit);
	expect_stderr(NULL, subject);
	expect_stderr(NULL, number);
}

static struct ibv_qp *create_qp(const struct endpoint *e, struct ibv_qp_cap cap)
{
	struct ibv_qp_init_attr attributes = {
		.send_cq = e->send_cq, .recv_cq = e->recv_cq, .cap = cap, .qp_type = IBV_QPT_RC};

	return ibv_create_qp(e->pd, &attributes);
}

static struct ibv_srq *create_srq(const struct endpoint *e, uint32_t depth, uint32_t sges)
{
	return ibv_create_srq(e->pd, &(struct ibv_srq_init_attr){.attr = {depth, sges, 0}});
}

static struct endpoint *open_connected(void)
{
	struct endpoint *e = open_endpoint();

	connect_locally(e, e);
	return e;
}

/* `existing` objects are the endpoint's own. Afterwards the device works, and has room again. */
#define expect_count_limit(e, subject, limit, existing, create, destroy)                   \
	do {                                                                               \
		const int most = (limit);                                                  \
		void *last = NULL;                                                         \
		for (int count = existing; count < most; count++)                          \
			if (!(last = (create)))                                            \
				fail_with("number %d of %d was refused", count + 1, most); \
		assert_errno(!(create), ENOMEM);                                           \
		expect_explained("(" subject ")", most);                                   \
		perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .local = (e)->buffer + 8);   \
		assert_ok(destroy(last));                                                  \
		assert_non_null(create);                                                   \
	} while (0)

TEST(count__qps, .seconds = 300)
{
	struct endpoint *e = open_connected();

	expect_count_limit(e, "QP", limits_of(e).max_qp, 1, create_qp(e, (struct ibv_qp_cap){0}),
			   ibv_destroy_qp);
}

TEST(count__cqs, .seconds = 300)
{
	struct endpoint *e = open_connected();

	expect_count_limit(e, "CQ", limits_of(e).max_cq, 2,
			   ibv_create_cq(e->context, 1, NULL, NULL, 0), ibv_destroy_cq);
}

TEST(count__srqs, .seconds = 300)
{
	struct endpoint *e = open_connected();

	expect_count_limit(e, "SRQ", limits_of(e).max_srq, 0, create_srq(e, 1, 1), ibv_destroy_srq);
}

TEST(count__regions, .seconds = 300)
{
	struct endpoint *e = open_connected();

	expect_count_limit(e, "memory region", limits_of(e).max_mr, 1,
			   ibv_reg_mr(e->pd, e->buffer, 8, FULL_ACCESS), ibv_dereg_mr);
}

TEST(count__windows, .seconds = 300)
{
	struct endpoint *e = open_connected();

	expect_count_limit(e, "memory window", limits_of(e).max_mw, 0,
			   ibv_alloc_mw(e->pd, IBV_MW_TYPE_2), ibv_dealloc_mw);
}

TEST(count__protection_domains, .seconds = 300)
{
	struct endpoint *e = open_connected();

	expect_count_limit(e, "protection domain", limits_of(e).max_pd, 1, ibv_alloc_pd(e->context),
			   ibv_dealloc_pd);
}

TEST(count__bytes_of_receive_queues)
{
	struct endpoint *e = open_connected();
	struct ibv_device_attr limits = limits_of(e);
	struct ibv_qp_cap largest = {.max_recv_wr = limits.max_qp_wr,
				     .max_recv_sge = limits.max_sge};
	int count = 0;

	while (count < 1000 && create_qp(e, largest))
		count++;
	assert_int_equal(errno, ENOMEM);
	assert_in_range(count, 100, 250);
	expect_stderr(NULL, "4 GiB");
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .local = e->buffer + 8);
}

/* The call takes `size`: the limit, and then one more. */
#define expect_size_limit(subject, limit, create)    \
	do {                                         \
		uint32_t size = (limit);             \
		assert_non_null(create);             \
		size++;                              \
		assert_errno(!(create), EINVAL);     \
		expect_explained(subject, size - 1); \
	} while (0)

TEST(size__send_queue)
{
	struct endpoint *e = open_endpoint();

	expect_size_limit("max_send_wr", limits_of(e).max_qp_wr,
			  create_qp(e, (struct ibv_qp_cap){.max_send_wr = size}));
}

TEST(size__shared_receive_queue)
{
	struct endpoint *e = open_endpoint();

	expect_size_limit("max_wr", limits_of(e).max_srq_wr, create_srq(e, size, 1));
}

TEST(size__completion_queue)
{
	struct endpoint *e = open_endpoint();

	expect_size_limit("cqe", limits_of(e).max_cqe,
			  ibv_create_cq(e->context, (int)size, NULL, NULL, 0));
}

TEST(size__scatter_list)
{
	struct endpoint *e = open_endpoint();

	expect_size_limit("max_recv_sge", limits_of(e).max_sge,
			  create_qp(e, (struct ibv_qp_cap){.max_recv_sge = size}));
}

/* Libraries find this limit by trying, so its refusal is explained only if the program gives up. */
TEST(size__inline_data)
{
	struct endpoint *e = open_endpoint();

	assert_non_null(create_qp(e, (struct ibv_qp_cap){.max_inline_data = MAX_INLINE}));
	assert_errno(!create_qp(e, (struct ibv_qp_cap){.max_inline_data = MAX_INLINE + 1}), EINVAL);
}

TEST(size__message)
{
	struct endpoint *e = open_connected();
	struct ibv_port_attr port;

	assert_ok(ibv_query_port(e->context, 1, &port));

	size_t length = (size_t)port.max_msg_sz + 1;
	char *pages = map_pages(length);
	struct ibv_mr *mr =
		register_memory(e->pd, pages, length, FULL_ACCESS | IBV_ACCESS_ON_DEMAND);

	perform(e, IBV_WC_LOC_LEN_ERR, IBV_WR_RDMA_WRITE, .local = pages, .lkey = mr->lkey,
		.length = length, .remote = (uintptr_t)pages, .rkey = mr->rkey);
	expect_explained("message-too-long", port.max_msg_sz);
}

TEST(multicast__members_of_a_group)
{
	const union ibv_gid group = {.raw = {0xff, 0x0e, [15] = 1}};
	struct endpoint *e = open_endpoint(.type = IBV_QPT_UD);
	int most = limits_of(e).max_mcast_qp_attach;

	for (int i = 0; i < most; i++)
		assert_ok(ibv_attach_mcast(open_endpoint(.type = IBV_QPT_UD, .beside = e)->qp,
					   &group, 0xc001));
	assert_int_equal(ibv_attach_mcast(e->qp, &group, 0xc001), ENOMEM);
	expect_explained("multicast group", most);
}

TEST(multicast__groups)
{
	union ibv_gid group = {.raw = {0xff, 0x0e}};
	struct endpoint *e = open_endpoint(.type = IBV_QPT_UD);
	uint64_t most = limits_of(e).max_mcast_grp;

	for (group.global.interface_id = 0; group.global.interface_id < most;
	     group.global.interface_id++)
		assert_ok(ibv_attach_mcast(e->qp, &group, 0xc001));
	assert_int_equal(ibv_attach_mcast(e->qp, &group, 0xc001), ENOMEM);
	expect_explained("multicast group", most);
	assert_ok(ibv_detach_mcast(e->qp, &(union ibv_gid){.raw = {0xff, 0x0e}}, 0xc001));
	assert_ok(ibv_attach_mcast(e->qp, &group, 0xc001));
}

/* Opens the device, says whether that worked, and stays until the end of `life`. */
static void add_process(struct ibv_device *device, int answers, const int life[2])
{
	pid_t child = fork();

	assert_true(child >= 0);
	if (child > 0)
		return;
	close(life[1]);
	bool opened = ibv_open_device(device);
	_exit(write(answers, &opened, 1) != 1 || read(life[0], &opened, 1) != 0);
}

TEST(fabric__processes, .seconds = 300)
{
	struct ibv_device *device = ibv_get_device_list(NULL)[0];
	int answers[2], life[2];
	bool opened;

	assert_ok(pipe(answers) || pipe(life));
	for (int i = 0; i < MAX_PROCESSES; i++)
		add_process(device, answers[1], life);
	for (int i = 0; i < MAX_PROCESSES; i++)
		assert_true(read(answers[0], &opened, 1) == 1 && opened);
	assert_errno(!ibv_open_device(device), EUSERS);
	expect_explained("processes, which is the limit", MAX_PROCESSES);
	close(life[1]);
	while (wait(NULL) > 0)
		continue;
	assert_non_null(ibv_open_device(device));
}
