/* Sessions of messages: SENDs on RC, or datagrams, that say who wrote them and what they hold. */
#include "soak/inbox.h"

#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>

#include "soak/adapter.h"

#define RECEIVES 16
#define RECEIVE_BYTES (32 << 10)
#define MESSAGES 64
#define WINDOW 4
#define DATAGRAM_BYTES 4096

/* A pattern follows. */
struct heading {
	uint64_t seed;
	uint32_t number, length;
};

/* The target's end of a session. */
struct reader {
	struct endpoint e; /* first, since it is the QP's context; unused for datagrams */
	uint64_t seed;
	_Atomic uint64_t seen; /* a bit for each message */
	_Atomic bool drained;
	struct reader *next;
};

static struct endpoint inbox; /* its QP takes the datagrams */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct reader *readers;
static _Atomic uint32_t used_receives;

static void offer(uint64_t slot)
{
	post_receive(&inbox, .id = slot, .local = inbox.buffer + slot * RECEIVE_BYTES,
		     .length = RECEIVE_BYTES);
}

void open_inbox(void)
{
	init_endpoint(&inbox, SOAK_SETUP(.type = IBV_QPT_UD, .size = RECEIVES * RECEIVE_BYTES,
					 .sges = 1, .with_srq = true, .with_channel = true));
	inbox.remote = inbox.local;
	advance_to(&inbox, IBV_QPS_RTS);
	for (uint64_t slot = 0; slot < RECEIVES; slot++)
		offer(slot);
}

void forget_used_receives(void)
{
	used_receives = 0;
}

bool every_receive_was_used(void)
{
	return used_receives == (1U << RECEIVES) - 1;
}

static void read_message(const struct ibv_wc *wc)
{
	bool datagram = wc->qp_num == inbox.qp->qp_num;
	const uint8_t *message =
		inbox.buffer + wc->wr_id * RECEIVE_BYTES + (datagram ? GRH_BYTES : 0);
	struct heading heading;

	memcpy(&heading, message, sizeof(heading));
	assert_int_equal(wc->byte_len, heading.length + (datagram ? GRH_BYTES : 0));
	assert_in_range(heading.number, 0, MESSAGES - 1);
	expect_pattern(message + sizeof(heading), heading.length - sizeof(heading),
		       heading.seed + heading.number);
	pthread_mutex_lock(&lock);
	struct reader *reader = readers;
	uint64_t bit = 1ULL << heading.number;

	while (reader && reader->seed != heading.seed)
		reader = reader->next;
	/* Datagrams may be lost, late or out of order, but none comes twice. */
	if (!datagram) {
		assert_non_null(reader);
		assert_int_equal(wc->qp_num, reader->e.qp->qp_num);
		assert_int_equal(reader->seen, bit - 1);
	}
	if (reader)
		assert_false(atomic_fetch_or(&reader->seen, bit) & bit);
	pthread_mutex_unlock(&lock);
	add_count(datagram ? COUNTER_DATAGRAMS : COUNTER_MESSAGES, 1);
}

static void read_messages(void)
{
	struct ibv_wc wc;

	for (int count; (count = ibv_poll_cq(inbox.recv_cq, 1, &wc));) {
		assert_int_equal(count, 1);
		if (wc.status == IBV_WC_SUCCESS)
			read_message(&wc);
		else
			assert_int_equal(wc.status, IBV_WC_WR_FLUSH_ERR);
		used_receives |= 1U << wc.wr_id;
		/* A second completion of this receive would now find no heading. */
		memset(inbox.buffer + wc.wr_id * RECEIVE_BYTES, 0xff,
		       GRH_BYTES + sizeof(struct heading));
		offer(wc.wr_id);
	}
}

static void take_event(void)
{
	struct ibv_async_event event;

	assert_ok(ibv_get_async_event(inbox.context, &event));
	if (event.event_type != IBV_EVENT_PORT_ERR && event.event_type != IBV_EVENT_PORT_ACTIVE) {
		assert_int_equal(event.event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
		read_messages();
		((struct reader *)event.element.qp->qp_context)->drained = true;
	}
	ibv_ack_async_event(&event);
}

void *keep_reading_inbox(void *unused)
{
	struct pollfd sources[] = {{inbox.channel->fd, POLLIN, 0},
				   {inbox.context->async_fd, POLLIN, 0}};

	for (;;) {
		assert_ok(ibv_req_notify_cq(inbox.recv_cq, 0));
		read_messages();
		assert_true(poll(sources, 2, -1) > 0);
		if (sources[0].revents)
			next_notification(inbox.channel);
		if (sources[1].revents)
			take_event();
	}
	return unused;
}

static void list_reader(struct reader *reader, bool listed)
{
	struct reader **link = &readers;

	pthread_mutex_lock(&lock);
	while (*link && *link != reader)
		link = &(*link)->next;
	*link = listed ? reader : reader->next;
	pthread_mutex_unlock(&lock);
}

static bool connect_to_peer(struct session *s, struct endpoint *e)
{
	if (!swap(s, &e->local, &e->remote, sizeof(e->local)))
		return false;
	advance_to(e, IBV_QPS_RTS);
	return meet(s);
}

static bool receive_messages(struct session *s, struct reader *reader)
{
	unsigned round = 0;

	advance_to(&reader->e, IBV_QPS_INIT);
	bool whole = connect_to_peer(s, &reader->e) && meet(s);

	next_step(s, "awaiting messages that were acknowledged");
	while (whole && reader->seen != UINT64_MAX)
		nap(&round);
	next_step(s, "awaiting the last WQE");
	force_state(reader->e.qp, IBV_QPS_ERR);
	for (round = 0; !reader->drained;)
		nap(&round);
	return whole;
}

static void receive(struct session *s)
{
	struct reader reader = {.seed = s->seed};
	struct card theirs;

	if (s->kind == SESSION_MESSAGES)
		init_endpoint(&reader.e, SOAK_SETUP(.beside = &inbox));
	list_reader(&reader, true);
	if (s->kind == SESSION_MESSAGES)
		s->broken = !receive_messages(s, &reader);
	else
		s->broken = !swap(s, &inbox.local, &theirs, sizeof(theirs)) || !meet(s) || !meet(s);
	list_reader(&reader, false);
	if (s->kind == SESSION_MESSAGES)
		close_endpoint(&reader.e);
}

static void post_message(const struct session *s, const struct endpoint *e, uint32_t number)
{
	uint32_t longest = e->setup.type == IBV_QPT_UD ? DATAGRAM_BYTES : RECEIVE_BYTES;
	uint32_t body = random_below((longest - sizeof(struct heading)) >> random_below(10));
	struct heading heading = {s->seed, number, sizeof(heading) + body};
	uint8_t *message = e->buffer + number % WINDOW * RECEIVE_BYTES;

	fill_pattern(mempcpy(message, &heading, sizeof(heading)), body, s->seed + number);
	post(e, IBV_WR_SEND, .id = number, .local = message, .length = heading.length);
}

static bool post_messages(struct session *s, const struct endpoint *e)
{
	bool failed = false;

	for (uint32_t posted = 0, completed = 0; completed < (failed ? posted : MESSAGES);
	     completed++) {
		struct ibv_wc wc;

		next_step(s, "sending messages");
		while (!failed && posted < MESSAGES && posted < completed + WINDOW)
			post_message(s, e, posted++);
		for (unsigned round = 0; ibv_poll_cq(e->send_cq, 1, &wc) != 1; nap(&round))
			if (e->setup.type == IBV_QPT_RC && should_give_up(s))
				force_state(e->qp, IBV_QPS_ERR);
		assert_int_equal(wc.wr_id, completed);
		if (failed || e->setup.type == IBV_QPT_UD)
			assert_int_equal(wc.status, failed ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS);
		else if (wc.status != IBV_WC_SUCCESS)
			excuse(s, ibv_wc_status_str(wc.status), (int)wc.status,
			       wc.status == IBV_WC_RETRY_EXC_ERR);
		failed = wc.status != IBV_WC_SUCCESS;
		add_count(COUNTER_FAILED, failed);
	}
	return !failed;
}

void run_messages(struct session *s)
{
	struct endpoint e;

	next_step(s, "opening");
	if (s->is_target) {
		receive(s);
		return;
	}
	init_endpoint(&e, SOAK_SETUP(.type = s->kind == SESSION_MESSAGES ? IBV_QPT_RC : IBV_QPT_UD,
				     .size = WINDOW * RECEIVE_BYTES, .timeout = timeout_of(s),
				     .sges = 1));
	s->broken = !connect_to_peer(s, &e) || !post_messages(s, &e) || !meet(s);
	close_endpoint(&e);
}
