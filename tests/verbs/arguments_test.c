/* A bad argument gets an errno, and harms nothing. */
#include "verbs/common.h"

static struct ibv_device_attr limits_of(struct ibv_context *context)
{
	struct ibv_device_attr limits;

	assert_ok(ibv_query_device(context, &limits));
	return limits;
}

TEST(query__ports_and_table_entries_that_do_not_exist, .each = EACH_LINK)
{
	struct ibv_context *context = open_device();
	uint8_t beyond = limits_of(context).phys_port_cnt + 1;
	struct ibv_gid_entry entry;
	struct ibv_port_attr port;
	union ibv_gid gid;
	__be16 pkey;

	assert_int_equal(ibv_query_port(context, 0, &port), EINVAL);
	assert_int_equal(ibv_query_port(context, beyond, &port), EINVAL);
	assert_ok(ibv_query_port(context, 1, &port));
	assert_int_equal(ibv_query_gid(context, beyond, 0, &gid), -1);
	assert_int_equal(ibv_query_gid(context, 1, -1, &gid), -1);
	assert_int_equal(ibv_query_gid(context, 1, port.gid_tbl_len, &gid), -1);
	assert_int_equal(ibv_query_gid_ex(context, 1, port.gid_tbl_len, &entry, 0), EINVAL);
	assert_int_equal(ibv_query_pkey(context, 1, port.pkey_tbl_len, &pkey), -1);
}

TEST(reg_mr__bad_rights_and_ranges, .each = EACH_MEMORY)
{
	struct ibv_pd *pd = open_endpoint()->pd;
	const size_t page = page_size();
	uint8_t *pages = map_pages(5 * page);

	assert_errno(!ibv_reg_mr(pd, pages, page, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	assert_errno(!ibv_reg_mr(pd, pages, page, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
	assert_errno(!ibv_reg_mr(pd, pages, page, 1 << 19), EINVAL);
	assert_errno(!ibv_reg_mr(pd, pages, SIZE_MAX, 0), EINVAL);
	assert_errno(!ibv_reg_mr(pd, NULL, page, 0), EFAULT);

	assert_ok(mprotect(pages + page, page, PROT_READ));
	assert_errno(!ibv_reg_mr(pd, pages, page + 1, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	assert_ok(mprotect(pages + 2 * page, page, PROT_NONE));
	assert_errno(!ibv_reg_mr(pd, pages, 2 * page + 1, 0), EFAULT);
	assert_ok(munmap(pages + 4 * page, page));
	assert_errno(!ibv_reg_mr(pd, pages + 3 * page, page + 1, 0), EFAULT);
	register_memory(pd, pages, 2 * page, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_RELAXED_ORDERING);
}

TEST(create_cq__sizes_and_vectors_out_of_range)
{
	struct ibv_context *context = open_device();
	int largest = limits_of(context).max_cqe;

	assert_errno(!ibv_create_cq(context, 0, NULL, NULL, 0), EINVAL);
	assert_errno(!ibv_create_cq(context, -1, NULL, NULL, 0), EINVAL);
	assert_errno(!ibv_create_cq(context, largest + 1, NULL, NULL, 0), EINVAL);
	assert_errno(!ibv_create_cq(context, 1, NULL, NULL, -1), EINVAL);
	assert_errno(!ibv_create_cq(context, 1, NULL, NULL, context->num_comp_vectors), EINVAL);

	struct ibv_cq *cq =
		ibv_create_cq(context, largest, NULL, NULL, context->num_comp_vectors - 1);
	assert_non_null(cq);
	assert_int_equal(ibv_resize_cq(cq, -1), EINVAL);
	assert_int_equal(ibv_resize_cq(cq, largest + 1), EINVAL);
	assert_int_equal(ibv_poll_cq(cq, 0, NULL), 0);
	assert_ok(ibv_req_notify_cq(cq, 0));
	assert_ok(ibv_destroy_cq(cq));
}

#define try_create_qp(e, ...)                                                      \
	ibv_create_qp((e)->pd, &(struct ibv_qp_init_attr){.send_cq = (e)->send_cq, \
							  .recv_cq = (e)->recv_cq, \
							  .qp_type = IBV_QPT_RC,   \
							  __VA_ARGS__})

TEST(create_qp__takes_the_advertised_limits_and_no_more)
{
	struct endpoint *e = open_endpoint();
	struct ibv_device_attr limits = limits_of(e->context);
	uint32_t depth = limits.max_qp_wr, sges = limits.max_sge;

	/* A ConnectX counts its send queue in blocks, and takes more entries than it reports. */
	assert_non_null(try_create_qp(
		e, .cap = {is_connectx() ? depth / 16 : depth, depth, sges, sges, 828}));
	sges = MAX_SGES;
	assert_non_null(try_create_qp(e, .cap = {0}));
	assert_errno(!try_create_qp(e, .cap.max_send_wr = depth + 1), EINVAL);
	assert_errno(!try_create_qp(e, .cap.max_recv_wr = UINT32_MAX), EINVAL);
	assert_errno(!try_create_qp(e, .cap = {1, 1, sges + 1, 1}), EINVAL);
	assert_errno(!try_create_qp(e, .cap = {1, 1, 1, sges + 1}), EINVAL);
	assert_errno(!try_create_qp(e, .cap = {1, 1, 1, 1, 1 << 20}), EINVAL);
	assert_errno(!try_create_qp(e, .send_cq = NULL), EINVAL);
	assert_errno(!try_create_qp(e, .recv_cq = NULL), EINVAL);
	assert_errno(!try_create_qp(e, .qp_type = IBV_QPT_RAW_PACKET), EOPNOTSUPP);
	assert_null(try_create_qp(e, .qp_type = 77));
}

#define try_create_srq(e, ...) \
	ibv_create_srq((e)->pd, &(struct ibv_srq_init_attr){.attr = {__VA_ARGS__}})

TEST(create_srq__takes_the_advertised_limits_and_no_more)
{
	struct endpoint *e = open_endpoint(.with_srq = true);
	struct ibv_device_attr limits = limits_of(e->context);

	assert_non_null(try_create_srq(e, limits.max_srq_wr, limits.max_srq_sge, 0));
	assert_errno(!try_create_srq(e, limits.max_srq_wr + 1, 1, 0), EINVAL);
	assert_errno(!try_create_srq(e, 1, MAX_SGES + 1, 0), EINVAL);
	assert_int_equal(
		ibv_modify_srq(e->srq, &(struct ibv_srq_attr){.srq_limit = 100000}, IBV_SRQ_LIMIT),
		EINVAL);
}

#define expect_bad_attribute(e, state, field, value)                                 \
	do {                                                                         \
		struct ibv_qp_attr attributes;                                       \
		int mask = transition_to(e, state, &attributes);                     \
		attributes.field = value;                                            \
		assert_int_equal(ibv_modify_qp((e)->qp, &attributes, mask), EINVAL); \
	} while (0)

TEST(modify_qp__values_out_of_range, .each = EACH_LINK)
{
	struct endpoint *e = open_endpoint(.global = true);
	struct ibv_device_attr limits = limits_of(e->context);

	e->remote = e->local;
	expect_bad_attribute(e, IBV_QPS_INIT, port_num, 0);
	expect_bad_attribute(e, IBV_QPS_INIT, port_num, limits.phys_port_cnt + 1);
	expect_bad_attribute(e, IBV_QPS_INIT, pkey_index, limits.max_pkeys);
	advance_to(e, IBV_QPS_INIT);
	expect_bad_attribute(e, IBV_QPS_RTR, path_mtu, 0);
	expect_bad_attribute(e, IBV_QPS_RTR, path_mtu, IBV_MTU_4096 + 1);
	expect_bad_attribute(e, IBV_QPS_RTR, max_dest_rd_atomic, limits.max_qp_rd_atom + 1);
	expect_bad_attribute(e, IBV_QPS_RTR, ah_attr.port_num, 9);
	expect_bad_attribute(e, IBV_QPS_RTR, ah_attr.grh.sgid_index, 200);
	if (!e->local.lid)
		expect_bad_attribute(e, IBV_QPS_RTR, ah_attr.is_global, 0);
	advance_to(e, IBV_QPS_RTR);
	expect_bad_attribute(e, IBV_QPS_RTS, max_rd_atomic, limits.max_qp_init_rd_atom + 1);
	advance_to(e, IBV_QPS_RTS);
	assert_int_equal(try_post(e, 200), EINVAL);
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .local = e->buffer + 8);
}

TEST(ud__bad_addresses_and_groups)
{
	struct endpoint *e = open_endpoint(.type = IBV_QPT_UD);
	const union ibv_gid group = {.raw = {0xff, 0x0e, [15] = 1}};

	connect_locally(e, e);
	assert_errno(!ibv_create_ah(e->pd, &(struct ibv_ah_attr){.dlid = 1}), EINVAL);
	assert_errno(!ibv_create_ah(e->pd, &(struct ibv_ah_attr){.grh.sgid_index = 200,
								 .is_global = 1,
								 .port_num = 1}),
		     EINVAL);
	assert_int_equal(try_post(e, IBV_WR_SEND, .ah = NULL), EINVAL);
	assert_int_equal(ibv_attach_mcast(e->qp, &e->local.gid, 0xc001), EINVAL);
	assert_int_equal(ibv_attach_mcast(e->qp, &group, 1), EINVAL);
	assert_int_equal(ibv_attach_mcast(open_endpoint()->qp, &group, 0xc001), EINVAL);
}

TEST(alloc__bad_windows_and_device_memory)
{
	struct endpoint *e = open_endpoint();
	struct ibv_device_attr_ex limits;

	assert_errno(!ibv_alloc_mw(e->pd, 3), EINVAL);
	assert_ok(ibv_query_device_ex(e->context, NULL, &limits));
	assert_null(ibv_alloc_dm(e->context,
				 &(struct ibv_alloc_dm_attr){.length = limits.max_dm_size + 1}));
	assert_errno(!ibv_alloc_dm(e->context, &(struct ibv_alloc_dm_attr){.length = 0}), EINVAL);
	assert_int_equal(ibv_rereg_mr(e->mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, NULL, 0, 0),
			 IBV_REREG_MR_ERR_INPUT);
}

TEST_PAIR(destroy__something_in_use_is_refused_and_keeps_working)
{
	struct endpoint *e = connect_to(peer, .with_channel = true, .with_srq = true);
	struct ibv_pd *pd = ibv_alloc_pd(e->context);
	struct ibv_ah_attr path = path_of(e);

	assert_int_equal(ibv_dealloc_pd(e->pd), EBUSY);
	assert_int_equal(ibv_destroy_cq(e->send_cq), EBUSY);
	assert_int_equal(ibv_destroy_cq(e->recv_cq), EBUSY);
	assert_int_equal(ibv_destroy_srq(e->srq), EBUSY);
	assert_int_equal(ibv_destroy_comp_channel(e->channel), EBUSY);

	struct ibv_ah *ah = ibv_create_ah(pd, &path);
	assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
	assert_ok(ibv_destroy_ah(ah));
	struct ibv_mw *window = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
	assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
	assert_ok(ibv_dealloc_mw(window));
	assert_ok(ibv_dealloc_pd(pd));

	post_receive(e);
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND));
	close_endpoint(e);
}

TEST(post__requests_with_missing_parts)
{
	struct endpoint *e = open_endpoint(), *shared = open_endpoint(.with_srq = true);
	struct ibv_send_wr *bad, no_list = {.opcode = IBV_WR_SEND, .num_sge = 1},
				 no_window = {.opcode = IBV_WR_BIND_MW};
	struct ibv_recv_wr *bad_receive, receive = {.num_sge = 1};

	connect_locally(e, e);
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .local = e->buffer + 8);
	assert_int_equal(ibv_post_send(e->qp, &no_list, &bad), EINVAL);
	assert_int_equal(ibv_post_send(e->qp, &no_window, &bad), EINVAL);
	assert_int_equal(ibv_post_recv(e->qp, &receive, &bad_receive), EINVAL);
	assert_int_equal(ibv_post_srq_recv(shared->srq, &receive, &bad_receive), EINVAL);
	no_list.num_sge = receive.num_sge = -1;
	assert_int_not_equal(ibv_post_send(e->qp, &no_list, &bad), 0);
	assert_int_equal(ibv_post_recv(e->qp, &receive, &bad_receive), EINVAL);
	assert_true(ibv_poll_cq(e->send_cq, 1, NULL) < 0);
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .local = e->buffer + 8);
}

/* The calls that the header makes inline follow their first pointer themselves. */
TEST(calls__refuse_null_pointers)
{
	struct endpoint *e = open_endpoint(.with_srq = true, .with_channel = true);

	assert_errno(!ibv_open_device(NULL), EINVAL);
	assert_errno(!ibv_alloc_pd(NULL), EINVAL);
	assert_errno(!ibv_create_comp_channel(NULL), EINVAL);
	assert_errno(!ibv_create_cq(NULL, 1, NULL, NULL, 0), EINVAL);
	assert_errno(!ibv_reg_mr(NULL, e->buffer, 1, 0), EINVAL);
	assert_errno(!ibv_create_qp(e->pd, NULL), EINVAL);
	assert_errno(!ibv_create_srq(e->pd, NULL), EINVAL);
	assert_errno(!ibv_create_ah(e->pd, NULL), EINVAL);
	assert_errno(ibv_get_async_event(e->context, NULL) == -1, EINVAL);
	assert_errno(ibv_get_cq_event(e->channel, NULL, NULL) == -1, EINVAL);
	assert_int_equal(ibv_query_device(e->context, NULL), EINVAL);
	assert_int_equal(ibv_modify_qp(e->qp, NULL, IBV_QP_STATE), EINVAL);
	assert_int_equal(ibv_query_qp(e->qp, NULL, IBV_QP_STATE, NULL), EINVAL);
	assert_int_equal(ibv_modify_srq(e->srq, NULL, IBV_SRQ_LIMIT), EINVAL);
	assert_int_equal(ibv_query_srq(e->srq, NULL), EINVAL);
	assert_int_equal(ibv_attach_mcast(e->qp, NULL, 0), EINVAL);
	assert_int_equal(ibv_destroy_qp(NULL), EINVAL);
	assert_int_equal(ibv_destroy_cq(NULL), EINVAL);
	assert_int_equal(ibv_destroy_srq(NULL), EINVAL);
	assert_int_equal(ibv_destroy_ah(NULL), EINVAL);
	assert_int_equal(ibv_dereg_mr(NULL), EINVAL);
	assert_int_equal(ibv_dealloc_pd(NULL), EINVAL);
}
