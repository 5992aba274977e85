/*
 * The local link's waits and a request's moments, on a simulated clock and scheduler. Both QPs are
 * in this process. No timer runs, so only polling tries a request again.
 */
#include "device/hooks.h"
#include "device/late_side.h"
#include "link/links.h"
#include "support/harness.h"
#include "timing/scheduler.h"

#define MS AV_MILLISECOND
#define STEP (100 * AV_MICROSECOND)
#define PENDING ((enum ibv_wc_status)100)

int __real_clock_gettime(clockid_t clock, struct timespec *time);
void __real_av_timer_arm(struct av_timer *timer, uint64_t deadline);

static _Atomic uint64_t simulated; /* 0 until the QPs are connected */

/* Each reading takes a moment, so that a short spin ends. */
int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
	if (!simulated)
		return __real_clock_gettime(clock, time);
	*time = av_timespec(atomic_fetch_add(&simulated, 100) + 100);
	return 0;
}

void __wrap_av_timer_arm(struct av_timer *timer, uint64_t deadline)
{
	if (!simulated)
		__real_av_timer_arm(timer, deadline);
}

static struct av_cq *send_cq;
static struct av_qp *sender, *target;

static void move(struct av_qp *qp, struct ibv_qp_attr attr, enum ibv_qp_state state, int mask)
{
	bool reliable = qp->ibv.qp_type == IBV_QPT_RC;

	attr.qp_state = state;
	assert_ok(av_qp_modify(qp, &attr,
			       IBV_QP_STATE | (mask & ~(reliable ? 0 : AV_ATTRS_RELIABILITY))));
}

static void connect_to_qp(struct av_qp *qp, const struct av_qp *other, struct ibv_qp_attr attr,
			  enum ibv_qp_state until)
{
	attr.port_num = attr.ah_attr.port_num = 1;
	attr.path_mtu = IBV_MTU_1024;
	attr.dest_qp_num = other->ibv.qp_num;
	move(qp, attr, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	if (until == IBV_QPS_INIT)
		return;
	attr.ah_attr.dlid = qp->port->lid;
	move(qp, attr, IBV_QPS_RTR, AV_ATTRS_PATH | AV_ATTRS_RESPONDING);
	move(qp, attr, IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | AV_ATTRS_REQUESTING);
}

static void post_receive(void)
{
	assert_ok(av_post_recv(&target->ibv, &(struct ibv_recv_wr){0}, &(struct ibv_recv_wr *){0}));
}

static void post_send(void)
{
	assert_ok(av_post_send(&sender->ibv, &(struct ibv_send_wr){.opcode = IBV_WR_SEND}, NULL));
}

static enum ibv_wc_status poll_once(void)
{
	struct ibv_wc wc;

	return av_cq_poll(&send_cq->ibv, 1, &wc) == 1 ? wc.status : PENDING;
}

static enum ibv_wc_status status_within(uint64_t time)
{
	enum ibv_wc_status status;

	for (uint64_t end = simulated + time; (status = poll_once()) == PENDING && simulated < end;)
		simulated += STEP;
	return status;
}

/* A first SEND, on the real clock, opens the completion ring. */
static void start(enum ibv_qp_type type, struct ibv_qp_attr attr)
{
	assert_ok(av_topology_init());
	struct av_context *context = av_open_device(av_device(0));
	struct av_pd *pd = av_pd_create(context, NULL);

	send_cq = av_cq_create(context, &(struct av_cq_attr){.entries = 16});
	struct av_qp_attr init = {
		.init = {.send_cq = &send_cq->ibv,
			 .recv_cq =
				 &av_cq_create(context, &(struct av_cq_attr){.entries = 16})->ibv,
			 .cap = {8, 8, 1, 1, 0},
			 .qp_type = type,
			 .sq_sig_all = true,
			 .comp_mask = IBV_QP_INIT_ATTR_PD,
			 .pd = &pd->ibv}};

	assert_non_null(sender = av_qp_create(context, &init));
	assert_non_null(target = av_qp_create(context, &init));
	connect_to_qp(sender, target, attr, IBV_QPS_RTS);
	connect_to_qp(target, sender, attr, IBV_QPS_RTS);
	post_receive();
	post_send();
	wait_until(poll_once() == IBV_WC_SUCCESS);
	av_timer_cancel(&sender->timer);
	simulated = av_now();
}

#define START(type, ...) start(IBV_QPT_##type, (struct ibv_qp_attr){.timeout = 14, __VA_ARGS__})

/* Posts a SEND, which is still waiting after the first time and has ended by the second. */
static void expect_end(uint64_t earliest, uint64_t latest, enum ibv_wc_status status)
{
	post_send();
	assert_int_equal(status_within(earliest), PENDING);
	assert_int_equal(status_within(latest - earliest), status);
}

TEST(receive__of_a_sleeping_program_is_too_late)
{
	START(RC);
	expect_end(MS / 2, 2 * MS, IBV_WC_RNR_RETRY_EXC_ERR);
	assert_int_equal(av_tolerance_uses(AV_LATE_RECEIVE), 1);
}

TEST(receive__of_a_running_program_is_too_late_after_a_tick)
{
	START(RC);
	late_side = RUNNING;
	expect_end(10 * MS, 13 * MS, IBV_WC_RNR_RETRY_EXC_ERR);
}

/* Timer 24 is 40.96 ms. */
TEST(receive__has_the_time_that_hardware_gives_it)
{
	START(RC, .rnr_retry = 3, .min_rnr_timer = 24);
	expect_end(122 * MS, 126 * MS, IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST(receive__is_awaited_while_its_program_has_no_cpu_or_is_in_our_call)
{
	START(RC);
	late_side = WITHOUT_CPU;
	post_send();
	assert_int_equal(status_within(500 * MS), PENDING);
	late_side = ASLEEP;
	{
		AV_SLOW_CALL;

		assert_int_equal(status_within(500 * MS), PENDING);
		post_receive();
	}
	assert_int_equal(poll_once(), IBV_WC_SUCCESS);
	late_side = WITHOUT_CPU;
	expect_end(1990 * MS, 2010 * MS, IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST(receive__with_rnr_retry_7_is_awaited_without_end)
{
	START(RC, .rnr_retry = 7);
	post_send();
	assert_int_equal(status_within(5 * AV_SECOND), PENDING);
	assert_int_equal(av_tolerance_uses(AV_LATE_RECEIVE), 0);
}

TEST(receive__on_uc_is_awaited_once)
{
	START(UC);
	late_side = HIDDEN;
	expect_end(9 * MS, 11 * MS, IBV_WC_SUCCESS);
	post_send();
	assert_int_equal(poll_once(), IBV_WC_SUCCESS);
}

TEST(chaos__fails_when_hardware_would, .env = "ANYVERBS_CHAOS=1,deadlines")
{
	START(RC);
	late_side = WITHOUT_CPU;
	post_send();
	assert_int_equal(poll_once(), IBV_WC_RNR_RETRY_EXC_ERR);
}

static void reset_target(void)
{
	move(target, (struct ibv_qp_attr){0}, IBV_QPS_RESET, 0);
	connect_to_qp(target, sender, (struct ibv_qp_attr){0}, IBV_QPS_INIT);
}

/* Timeout 14 is 67.1 ms. */
TEST(timeout__ends_after_all_retries)
{
	START(RC, .retry_cnt = 2);
	reset_target();
	expect_end(201 * MS, 203 * MS, IBV_WC_RETRY_EXC_ERR);
}

TEST(timeout__has_a_floor)
{
	START(RC, .timeout = 1);
	move(target, (struct ibv_qp_attr){0}, IBV_QPS_ERR, 0);
	expect_end(49 * MS, 51 * MS, IBV_WC_RETRY_EXC_ERR);
	assert_int_equal(av_tolerance_uses(AV_SHORT_TIMEOUT), 1);
}

TEST(timeout__stands_still_while_a_target_before_rtr_has_no_cpu)
{
	START(RC);
	reset_target();
	late_side = WITHOUT_CPU;
	post_send();
	assert_int_equal(status_within(AV_SECOND), PENDING);
	late_side = ASLEEP;
	assert_int_equal(status_within(22 * MS), IBV_WC_RETRY_EXC_ERR);
}

static uint64_t delays[AV_MOMENT_COUNT], passed[2][AV_MOMENT_COUNT];

void __wrap_av_watch_posting(struct av_qp *qp, struct av_wqe *wqe)
{
	for (int moment = 0; moment < AV_MOMENT_COUNT && qp->sq.posted == 1; moment++)
		wqe->schedule.not_before[moment] = simulated + delays[moment];
}

void __wrap_av_watch_moment(const struct av_request_event *event)
{
	if (!simulated)
		return;
	assert_int_equal(passed[event->count - 1][event->moment], 0);
	passed[event->count - 1][event->moment] = simulated;
}

/* Only the first of the two requests has a schedule. */
static uint64_t post_two_scheduled(void)
{
	START(RC);
	av_store(&av_watching, true);
	av_qp_modify(sender, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE);
	memcpy(delays, (uint64_t[]){10 * MS, 20 * MS, 30 * MS}, sizeof(delays));
	post_receive();
	post_receive();
	post_send();
	post_send();
	return simulated;
}

TEST(moments__come_as_scheduled_and_in_the_order_of_the_queue)
{
	uint64_t posted = post_two_scheduled();

	assert_int_equal(status_within(25 * MS), PENDING);
	assert_int_equal(av_load(&target->record->expected_psn), 3);
	assert_int_equal(status_within(6 * MS), IBV_WC_SUCCESS);
	assert_int_equal(poll_once(), IBV_WC_SUCCESS);
	for (int moment = 0; moment < AV_MOMENT_COUNT; moment++) {
		assert_in_range(passed[0][moment] - posted, delays[moment] - STEP,
				delays[moment] + MS);
		assert_true(passed[1][moment] >= passed[0][moment]);
	}
}

TEST(moments__a_flush_completes_what_has_taken_effect)
{
	post_two_scheduled();
	assert_int_equal(status_within(25 * MS), PENDING);
	move(sender, (struct ibv_qp_attr){0}, IBV_QPS_ERR, 0);
	assert_int_equal(poll_once(), IBV_WC_SUCCESS);
	assert_int_equal(poll_once(), IBV_WC_SUCCESS);
	assert_int_equal(poll_once(), PENDING);
}
