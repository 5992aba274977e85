#include "common.h"

#include <arpa/inet.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

const char *host(void)
{
	const char *given = getenv("TEST_ADDRESS");

	return given ? given : "127.0.0.1";
}

struct sockaddr *address(const char *ip, uint16_t port)
{
	static __thread union {
		struct sockaddr any;
		struct sockaddr_in ipv4;
		struct sockaddr_in6 ipv6;
	} ring[4], *next;

	next = next && next < &ring[3] ? next + 1 : ring;
	if (strchr(ip, ':')) {
		next->ipv6 =
			(struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
		assert_true(inet_pton(AF_INET6, ip, &next->ipv6.sin6_addr));
	} else {
		next->ipv4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
		assert_true(inet_pton(AF_INET, ip, &next->ipv4.sin_addr));
	}
	return &next->any;
}

/* Cases leave their ids to the end of the process, which is no leak. */
const char *__lsan_default_suppressions(void)
{
	return "leak:librdmacm";
}

struct rdma_cm_id *new_id(struct rdma_event_channel *channel, enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	if (!channel)
		channel = rdma_create_event_channel();
	assert_non_null(channel);
	assert_ok(rdma_create_id(channel, &id, NULL, space));
	return id;
}

struct rdma_cm_id *listen_on(const char *ip, enum rdma_port_space space, int backlog)
{
	struct rdma_cm_id *id = new_id(NULL, space);

	assert_ok(rdma_bind_addr(id, address(ip, PORT)));
	assert_ok(rdma_listen(id, backlog));
	return id;
}

void resolve(struct rdma_cm_id *id, const char *ip, uint16_t port)
{
	assert_ok(rdma_resolve_addr(id, NULL, address(ip, port), TIMEOUT_MS));
	await_event(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_ok(rdma_resolve_route(id, TIMEOUT_MS));
	await_event(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

void add_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attributes = {.qp_type = id->qp_type, .cap = {4, 4, 1, 1, 16}};

	assert_ok(rdma_create_qp(id, NULL, &attributes));
}

struct rdma_cm_id *aim_at(const char *ip, enum rdma_port_space space)
{
	struct rdma_cm_id *id = new_id(NULL, space);

	resolve(id, ip, PORT);
	add_qp(id);
	return id;
}

void destroy_id(struct rdma_cm_id *id)
{
	if (id->qp)
		rdma_destroy_qp(id);
	assert_ok(rdma_destroy_id(id));
}

struct event await_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *got;

	if (!is_readable(channel->fd, TIMEOUT_MS))
		fail_with("no %s", rdma_event_str(type));
	assert_ok(rdma_get_cm_event(channel, &got));
	if (got->event != type)
		fail_with("expected %s, got %s with status %d", rdma_event_str(type),
			  rdma_event_str(got->event), got->status);

	struct event event = {.cm = *got};

	/* Both members of the union start alike. */
	if (type != RDMA_CM_EVENT_MULTICAST_JOIN && got->param.conn.private_data) {
		event.length = got->param.conn.private_data_len;
		memcpy(event.data, got->param.conn.private_data, event.length);
	}
	assert_ok(rdma_ack_cm_event(got));
	return event;
}

void expect_quiet(struct rdma_event_channel *channel)
{
	assert_false(is_readable(channel->fd, 20));
}

struct rdma_cm_id *connect_one(const char *ip)
{
	struct rdma_cm_id *id = aim_at(ip, RDMA_PS_TCP);

	assert_ok(rdma_connect(id, NULL));
	await_event(id->channel, RDMA_CM_EVENT_ESTABLISHED);
	return id;
}

struct rdma_cm_id *accept_one(struct rdma_cm_id *listener)
{
	struct rdma_cm_id *id = await_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST).cm.id;

	add_qp(id);
	assert_ok(rdma_accept(id, NULL));
	await_event(id->channel, RDMA_CM_EVENT_ESTABLISHED);
	return id;
}

struct rdma_cm_id *connect_pair(struct peer *peer)
{
	struct rdma_cm_id *listener = is_first(peer) ? NULL : listen_on(host(), RDMA_PS_TCP, 1);

	barrier(peer);

	struct rdma_cm_id *id = listener ? accept_one(listener) : connect_one(host());

	barrier(peer);
	return id;
}

static void ignore(int signal)
{
	(void)signal;
}

void interrupt_every_ms(long period)
{
	struct timeval time = {.tv_usec = period * 1000};

	assert_ok(sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL));
	assert_ok(setitimer(ITIMER_REAL, &(struct itimerval){time, time}, NULL));
}
