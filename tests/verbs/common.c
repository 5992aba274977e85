#include "verbs/common.h"

bool is_connectx(void)
{
	struct ibv_context *context = open_device();
	bool connectx = !strncmp(ibv_get_device_name(context->device), "mlx5_", 5);

	assert_ok(ibv_close_device(context));
	return connectx;
}

uint8_t last_port(void)
{
	struct ibv_context *context = open_device();
	struct ibv_device_attr device;

	assert_ok(ibv_query_device(context, &device));
	assert_ok(ibv_close_device(context));
	return device.phys_port_cnt;
}

unsigned access_for(enum ibv_wr_opcode opcode)
{
	if (opcode == IBV_WR_RDMA_WRITE)
		return IBV_ACCESS_REMOTE_WRITE;
	return opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_ATOMIC;
}

void expect_failure(const struct endpoint *e, struct request request, enum ibv_wc_status status,
		    enum vendor_error vendor)
{
	request.id = 0xfa11ed;
	assert_ok(post_request(e, request));

	struct ibv_wc wc = expect_completion(e->send_cq, status);
	assert_int_equal(wc.wr_id, request.id);
	assert_int_equal(wc.qp_num, e->qp->qp_num);
	if (vendor != VENDOR_ANY)
		assert_int_equal(wc.vendor_err, vendor);
	assert_int_equal(state_of(e->qp), IBV_QPS_ERR);
}

void expect_success(struct peer *peer, const struct endpoint *e, struct request request)
{
	barrier(peer);
	if (is_first(peer)) {
		assert_ok(post_request(e, request));
		expect_completion(e->send_cq, IBV_WC_SUCCESS);
	}
	barrier(peer);
}

void expect_local_failure(struct peer *peer, const struct endpoint *e, struct request request,
			  enum ibv_wc_status status, enum vendor_error vendor)
{
	barrier(peer);
	if (is_first(peer))
		expect_failure(e, request, status, vendor);
	barrier(peer);
	if (!is_first(peer))
		assert_int_equal(state_of(e->qp), e->setup.state);
}

void expect_refusal(struct peer *peer, const struct endpoint *e, struct request request,
		    enum ibv_wc_status status)
{
	bool access = status == IBV_WC_REM_ACCESS_ERR;

	barrier(peer);
	if (is_first(peer)) {
		expect_failure(e, request, status,
			       access ? VENDOR_REMOTE_ACCESS : VENDOR_INVALID_REQUEST);
	} else {
		struct ibv_async_event event = expect_event(
			e->context, access ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);

		assert_ptr_equal(event.element.qp, e->qp);
		assert_int_equal(state_of(e->qp), IBV_QPS_ERR);
	}
	barrier(peer);
}

/* A race with the device is the point, so TSan is told to look away. */
__attribute__((no_sanitize("thread"), noinline)) uint64_t load_word(const void *word)
{
	uint64_t value = *(const volatile uint64_t *)word;

	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	return value;
}

void post_chain(const struct endpoint *e, const struct request *requests, size_t count)
{
	struct ibv_send_wr wrs[count], *bad;
	struct ibv_sge sges[count];

	for (size_t i = 0; i < count; i++) {
		build_request(e, requests[i], &wrs[i], &sges[i]);
		wrs[i].next = i + 1 < count ? &wrs[i + 1] : NULL;
	}
	assert_ok(ibv_post_send(e->qp, wrs, &bad));
}
