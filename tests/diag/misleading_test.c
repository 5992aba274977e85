/* Messages that must stay quiet, or must say enough not to mislead. */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "diag/explained.h"
#include "diag/middleware.h"

#define PORT 6800

static void exit_after(void (*steps)(void), int status)
{
	pid_t child = fork();
	int result;

	if (!child) {
		steps();
		exit(status);
	}
	assert_int_equal(waitpid(child, &result, 0), child);
	assert_true(WIFEXITED(result));
}

static void probe_in_library(void)
{
	struct endpoint *e = open_endpoint();

	assert_false(middleware_has_raw_packets(e->pd, e->send_cq));
}

static void probe_and_go_on(void)
{
	struct endpoint *e = open_endpoint();
	struct ibv_qp_init_attr attr = {
		.send_cq = e->send_cq, .recv_cq = e->recv_cq, .qp_type = IBV_QPT_RAW_PACKET};

	assert_errno(!ibv_create_qp(e->pd, &attr), EOPNOTSUPP);
	attr.qp_type = IBV_QPT_UD;
	assert_non_null(ibv_create_qp(e->pd, &attr));
}

static void ask_for_another_vendor(void)
{
	int (*query)(struct ibv_context *, void *, uint32_t) =
		dlsym(RTLD_DEFAULT, "efadv_query_device");
	char attributes[64];

	assert_non_null(query);
	assert_int_equal(query(open_device(), attributes, sizeof(attributes)), EOPNOTSUPP);
}

TEST(probe__is_not_blamed_for_another_failure)
{
	exit_after(probe_in_library, EXIT_FAILURE);
	exit_after(probe_and_go_on, EXIT_FAILURE);
	exit_after(ask_for_another_vendor, EXIT_FAILURE);
	expect_silence();
}

TEST(full_queue__is_quiet_in_a_library)
{
	struct endpoint *e = open_loop().a;

	assert_int_equal(middleware_fill_receive_queue(e->qp), e->cap.max_recv_wr);
	expect_silence();
	assert_int_equal(try_post_receive(e), ENOMEM);
	expect_message("warning[rq-full]", "all %u slots", e->cap.max_recv_wr);
}

static int bind_port(uint16_t port)
{
	struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
	struct rdma_cm_id *id;

	assert_ok(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	return rdma_bind_addr(id, (struct sockaddr *)&address) ? errno : 0;
}

static void search_for_a_port(void)
{
	for (int taken = 0; taken < 3; taken++) {
		for (int i = 0; i < taken; i++)
			assert_int_equal(bind_port(PORT + i), EADDRINUSE);
		assert_ok(bind_port(PORT + taken));
	}
}

static void give_up_on_a_port(void)
{
	assert_ok(bind_port(PORT));
	assert_int_equal(bind_port(PORT), EADDRINUSE);
}

TEST(port_in_use__is_quiet_in_a_search_that_succeeds)
{
	exit_after(search_for_a_port, EXIT_FAILURE);
	expect_silence();
	exit_after(give_up_on_a_port, EXIT_SUCCESS);
	expect_message("note[cm-port-in-use]", "127.0.0.1:%d", PORT);
}

TEST(in_use__counts_and_names_each_object_once)
{
	struct ibv_context *context = open_device();
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
	struct ibv_cq *cq = ibv_create_cq(context, 4, NULL, channel, 0);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_qp *qp = ibv_create_qp(
		pd,
		&(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC});

	assert_int_equal(ibv_destroy_cq(cq), EBUSY);
	expect_message("warning[in-use]: ibv_destroy_cq", "depend on it: 1.");
	expect_message("warning[in-use]: ibv_destroy_cq", "QP 0x%06x, made in in_use__counts",
		       qp->qp_num);
	assert_int_equal(ibv_destroy_comp_channel(channel), EBUSY);
	expect_message("warning[in-use]: ibv_destroy_comp_channel", "CQ %u,", cq->handle);

	struct ibv_mr *first = register_memory(pd, map_pages(4096), 100, 0);

	for (int i = 0; i < 5; i++)
		register_memory(pd, first->addr, 8, 0);
	assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
	expect_message("warning[in-use]: ibv_dealloc_pd", "lkey 0x%x (100 bytes", first->lkey);
	expect_message("warning[in-use]: ibv_dealloc_pd", "And 3 more.");
}

static void break_by_fault(struct peer *parent)
{
	struct endpoint *e = connect_to(parent);

	post(e, IBV_WR_RDMA_WRITE);
	wait_until(state_of(e->qp) == IBV_QPS_ERR);
	barrier(parent);
	idle_until_joined(parent);
}

static void expect_fault_to_be_named(const char *fault, const char *code)
{
	struct peer *child = spawn_with(break_by_fault, fault);
	struct endpoint *e = connect_to(child, SHORT_TIMEOUT);

	barrier(child);
	perform(e, IBV_WC_RETRY_EXC_ERR, IBV_WR_RDMA_WRITE);
	expect_message("error[peer-state]", "--fault put it there (%s)", code);
}

TEST(peer_state__after_an_injected_break)
{
	expect_fault_to_be_named("ANYVERBS_FAULT=break:nth=1", "injected-break");
}

TEST(peer_state__after_an_injected_status)
{
	expect_fault_to_be_named("ANYVERBS_FAULT=fail=LOC_PROT_ERR", "injected-status");
}

TEST(peer_state__after_an_injected_fatal_error)
{
	expect_fault_to_be_named("ANYVERBS_FAULT=fatal:nth=1", "device-fatal");
}

TEST(peer_state__names_the_first_failure)
{
	struct loop loop = open_loop(SHORT_TIMEOUT);

	perform(loop.b, IBV_WC_LOC_PROT_ERR, IBV_WR_RDMA_WRITE, .lkey = 0);
	perform(loop.a, IBV_WC_RETRY_EXC_ERR, IBV_WR_RDMA_WRITE);
	expect_message("error[peer-state]", "a failure of its own: lkey-unknown");
}

TEST(port_down__names_each_port,
     .env = "ANYVERBS_FAULT=port-down=2:after=1ms,port-down=1:after=2ms:for=5s")
{
	open_device();
	expect_message("note[port-down]", "took port 2 down and");
	expect_message("note[port-down]", "took port 1 down for 5");
}

TEST(rkey_unknown__for_the_placeholder_of_ucx)
{
	struct loop loop = open_loop();

	perform(loop.a, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_READ, .rkey = 0xff, .remote = 0,
		.length = 1);
	expect_message("error[rkey-unknown]", "UCX_FENCE_MODE=weak");
}

static struct loop reset_with_receives_posted(void)
{
	struct loop loop = open_loop(.rnr_retry = 0);

	for (int i = 0; i < 3; i++)
		post_receive(loop.b);
	force_state(loop.b->qp, IBV_QPS_RESET);
	advance_to(loop.b, IBV_QPS_RTS);
	return loop;
}

TEST(no_receive__after_reset_threw_them_away)
{
	struct loop loop = reset_with_receives_posted();

	perform(loop.a, IBV_WC_RNR_RETRY_EXC_ERR, IBV_WR_SEND);
	expect_message("error[no-receive]", "It had 3 posted, but a move to RESET");
}

TEST(no_receive__after_new_ones_were_used_up)
{
	struct loop loop = reset_with_receives_posted();

	post_receive(loop.b);
	perform(loop.a, IBV_WC_SUCCESS, IBV_WR_SEND);
	perform(loop.a, IBV_WC_RNR_RETRY_EXC_ERR, IBV_WR_SEND);
	expect_message("error[no-receive]", "had no receive posted");
	assert_null(strstr(stderr_of(NULL), "RESET"));
}
