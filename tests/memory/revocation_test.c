/* A requester that stops between its checks and its copy, and goes on after the right has gone. */
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "probe.h"
#include "rig.h"

#define LENGTH (256 * KIB)

struct scene {
	struct rig rig;
	struct ibv_mr *mr;
	uint8_t *pages;
};

static struct scene set_scene(void)
{
	struct scene scene = {.rig = start_rig(NULL), .pages = map_pages(LENGTH)};

	scene.mr = register_memory(scene.rig.end->pd, scene.pages, LENGTH,
				   FULL_ACCESS | IBV_ACCESS_MW_BIND);
	expect_reachable(scene.rig, scene.mr);
	return scene;
}

static struct scene stop_a_write(void)
{
	struct scene scene = set_scene();

	give_order(scene.rig, ORDER(scene.mr, .stop_inside = true));
	return scene;
}

/* The memory is the program's again, so it uses it. */
static enum ibv_wc_status resume(struct scene scene)
{
	memset(scene.pages, 5, LENGTH);
	continue_peer(scene.rig.requester);

	enum ibv_wc_status status = await_outcome(scene.rig).status;

	expect_filled(scene.pages, LENGTH, 5);
	return status;
}

TEST(late_write__misses_a_deregistered_region, .each = EACH_MEMORY)
{
	struct scene scene = stop_a_write();

	assert_ok(ibv_dereg_mr(scene.mr));
	assert_int_equal(resume(scene), IBV_WC_REM_ACCESS_ERR);
}

TEST(late_write__misses_pages_that_another_region_keeps, .each = EACH_MEMORY)
{
	struct scene scene = stop_a_write();
	struct rig other = add_rig(scene.rig, NULL);
	struct ibv_mr *twin = share(other, scene.pages, LENGTH);

	expect_reachable(other, twin);
	assert_ok(ibv_dereg_mr(scene.mr));
	expect_reachable(other, twin);
	assert_int_equal(resume(scene), IBV_WC_REM_ACCESS_ERR);
	expect_filled(remote_read(other, twin, scene.pages, LENGTH), LENGTH, 5);
}

TEST(late_write__misses_a_region_that_lost_its_access, .each = EACH_MEMORY)
{
	struct scene scene = stop_a_write();

	assert_ok(ibv_rereg_mr(scene.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
			       IBV_ACCESS_LOCAL_WRITE));
	assert_int_equal(resume(scene), IBV_WC_REM_ACCESS_ERR);
}

TEST(late_write__misses_a_new_mapping, .each = EACH_MEMORY)
{
	struct scene scene = stop_a_write();

	assert_ptr_equal(mmap(scene.pages, LENGTH, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
			 scene.pages);
	assert_int_equal(resume(scene), IBV_WC_SUCCESS);
}

TEST(late_write__misses_an_invalidated_window, .each = EACH_MEMORY)
{
	struct scene scene = set_scene();
	struct endpoint *e = scene.rig.end;
	struct ibv_mw *window = ibv_alloc_mw(e->pd, IBV_MW_TYPE_2);
	uint32_t key = ibv_inc_rkey(window->rkey);
	struct ibv_send_wr *bad,
		bind = {.opcode = IBV_WR_BIND_MW,
			.bind_mw = {window,
				    key,
				    {scene.mr, (uintptr_t)scene.pages, LENGTH, REMOTE_ACCESS}}};

	assert_ok(ibv_post_send(e->qp, &bind, &bad));
	give_order(scene.rig, ORDER(scene.mr, .rkey = key, .stop_inside = true));
	perform(e, IBV_WC_SUCCESS, IBV_WR_LOCAL_INV, .immediate = key, .length = 0);
	assert_int_equal(resume(scene), IBV_WC_REM_ACCESS_ERR);
}

/* Such a request is never answered, so the requester would wait out its timeout. */
static void resume_in_vain(struct scene scene)
{
	memset(scene.pages, 5, LENGTH);
	continue_peer(scene.rig.requester);
	assert_false(is_readable(scene.rig.requester->socket, 100));
	kill_peer(scene.rig.requester);
	expect_filled(scene.pages, LENGTH, 5);
}

TEST(late_write__misses_a_qp_that_was_reset, .each = EACH_MEMORY)
{
	struct scene scene = stop_a_write();

	force_state(scene.rig.end->qp, IBV_QPS_RESET);
	resume_in_vain(scene);
}

TEST(late_send__misses_a_flushed_receive, .each = EACH_MEMORY)
{
	struct scene scene = set_scene();
	struct endpoint *e = scene.rig.end;

	post_receive(e, .local = scene.pages, .length = LENGTH, .lkey = scene.mr->lkey);
	give_order(scene.rig, ORDER(scene.mr, .opcode = IBV_WR_SEND, .stop_inside = true));
	force_state(e->qp, IBV_QPS_ERR);
	expect_completion(e->recv_cq, IBV_WC_WR_FLUSH_ERR);
	resume_in_vain(scene);
	expect_no_completion(e->recv_cq);
}

TEST(late_write__that_is_still_allowed_lands_whole, .each = EACH_MEMORY)
{
	struct scene scene = stop_a_write();

	assert_ok(madvise(scene.pages, LENGTH, MADV_DONTNEED));
	continue_peer(scene.rig.requester);
	assert_int_equal(await_outcome(scene.rig).status, IBV_WC_SUCCESS);
	expect_pattern(remote_read(scene.rig, scene.mr, scene.pages, LENGTH), LENGTH, 0);
	expect_filled(scene.pages, LENGTH, 0);
}

static void *deregister(void *mr)
{
	assert_ok(ibv_dereg_mr(mr));
	return NULL;
}

/* Deregistration waits without end for a section of our own that a post has left open. */
TEST_PAIR(refused_post__holds_no_region_back)
{
	struct endpoint *e = connect_to(peer);
	struct ibv_mr *mr = register_memory(e->pd, map_pages(LENGTH), LENGTH, FULL_ACCESS);
	struct ibv_send_wr wr = {.opcode = IBV_WR_RDMA_WRITE, .num_sge = 1}, *bad;
	pthread_t thread;

	for (int i = 0; i < 10; i++)
		perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	assert_int_equal(ibv_post_send(e->qp, &wr, &bad), EINVAL);
	assert_ok(pthread_create(&thread, NULL, deregister, mr));
	wait_until(!pthread_tryjoin_np(thread, NULL));
	expect_stderr(NULL, "sg_list");
	barrier(peer);
}

TEST(dead_requester__holds_no_region_back, .each = EACH_MEMORY)
{
	struct scene scene = stop_a_write();

	kill_peer(scene.rig.requester);
	assert_ok(ibv_dereg_mr(scene.mr));
	assert_int_equal(adopted_bytes(scene.pages, LENGTH), 0);
}
