/* The incast workload, for its tests and its benchmark. */
#include "roce/incast.h"

#include <limits.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "roce/hosts.h"

#define MESSAGE_BYTES (64 << 10)
#define POSTED_PER_QP 2
#define POLL_BATCH 32
#define ROCE_PORT 4791
#define HIGHEST_DESCRIPTOR 1024

void limit_receive_buffer(int rmem_max)
{
	for (int fd = 0; fd < HIGHEST_DESCRIPTOR; fd++) {
		struct sockaddr_in6 bound = {0};

		if (!getsockname(fd, (struct sockaddr *)&bound, &(socklen_t){sizeof(bound)}) &&
		    bound.sin6_family != AF_UNIX && bound.sin6_port == htons(ROCE_PORT)) {
			assert_ok(setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &rmem_max, sizeof(int)));
			return;
		}
	}
	fail_with("no socket has port %d", ROCE_PORT);
}

static void use_interface(const char *name, unsigned number)
{
	char fabric[PATH_MAX];

	shell("printf '%%s\\n' 'link set lo up' 'link set %s addrgenmode none' 'link set %s up' "
	      "'address add 192.0.2.%u/24 dev %s' | ip -batch -",
	      name, name, number, name);
	snprintf(fabric, sizeof(fabric), "%s/fabric-%d", scratch_directory(), getpid());
	setenv("ANYVERBS_FABRIC", fabric, 1);
	setenv("ANYVERBS_NET", name, 1);
}

/* Adds incast->qps connected endpoints after the first `count`. All share one CQ and one buffer. */
static void connect_all(struct peer *peer, const struct incast *incast, struct endpoint **ends,
			unsigned count)
{
	struct card ours[INCAST_MAX_QPS], theirs[INCAST_MAX_QPS];

	for (unsigned i = 0; i < incast->qps; i++) {
		ends[count + i] =
			open_on_wire(.beside = count + i ? ends[0] : NULL, .size = MESSAGE_BYTES,
				     .depth = POSTED_PER_QP, .mtu = IBV_MTU_4096, .timeout = 14,
				     .cq_size = POSTED_PER_QP * incast->hosts * incast->qps,
				     .with_channel = true);
		ours[i] = ends[count + i]->local;
	}
	if (incast->rmem_max)
		limit_receive_buffer(incast->rmem_max);
	exchange(peer, ours, theirs, incast->qps * sizeof(*ours));
	for (unsigned i = 0; i < incast->qps; i++) {
		ends[count + i]->remote = theirs[i];
		advance_to(ends[count + i], IBV_QPS_RTS);
	}
}

static int take_completions(const struct endpoint *e, bool spin, struct ibv_wc *completions)
{
	int count = ibv_poll_cq(e->send_cq, POLL_BATCH, completions);

	if (count || spin)
		return count;
	assert_ok(ibv_req_notify_cq(e->send_cq, 0));
	count = ibv_poll_cq(e->send_cq, POLL_BATCH, completions);
	if (!count && is_readable(e->channel->fd, TIMEOUT_MS))
		next_notification(e->channel);
	return count;
}

/* Gives the number of requests. */
static uint64_t keep_posting(const struct incast *incast, struct endpoint **ends, unsigned count)
{
	uint64_t end = now_ms() + incast->milliseconds, posted = 0, completed = 0;
	struct ibv_wc completions[POLL_BATCH];

	for (; posted < (uint64_t)POSTED_PER_QP * count; posted++)
		post(ends[posted % count], incast->opcode, .id = posted % count,
		     .length = MESSAGE_BYTES);
	while (completed < posted) {
		int polled = take_completions(ends[0], incast->spin, completions);
		uint64_t now = now_ms();

		assert_true(polled >= 0 && now < end + TIMEOUT_MS);
		for (struct ibv_wc *wc = completions; wc < completions + polled; wc++) {
			assert_int_equal(wc->status, IBV_WC_SUCCESS);
			completed++;
			if (now >= end)
				continue;
			post(ends[wc->wr_id], incast->opcode, .id = wc->wr_id,
			     .length = MESSAGE_BYTES);
			posted++;
		}
	}
	return completed;
}

static void be_host(struct peer *hub)
{
	struct endpoint *ends[INCAST_MAX_QPS];
	struct incast incast;

	assert_ok(unshare(CLONE_NEWNET));
	barrier(hub);
	hear(hub, &incast, sizeof(incast));
	use_interface("eth0", (unsigned)hear_number(hub));
	/* With its long timeout, this waits until the bridge forwards and ARP has answered. */
	struct endpoint *first = connect_on_wire(hub);

	perform(first, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	connect_all(hub, &incast, ends, 0);
	fill_pattern(ends[0]->buffer, MESSAGE_BYTES, 1);
	tell_number(hub, 0);
	hear_number(hub);
	tell_number(hub, incast.opcode == IBV_WR_RDMA_WRITE
				 ? keep_posting(&incast, ends, incast.qps)
				 : 0);
	idle_until_joined(hub);
}

double run_incast(struct incast incast)
{
	static struct endpoint *ends[INCAST_MAX_HOSTS * INCAST_MAX_QPS];
	struct peer *hosts[INCAST_MAX_HOSTS];
	uint64_t requests = 0, start;

	assert_ok(unshare(CLONE_NEWNET));
	shell("ip link add br0 mtu 9000 address 02:00:00:00:00:01 type bridge");
	for (unsigned i = 0; i < incast.hosts; i++) {
		hosts[i] = spawn(be_host);
		barrier(hosts[i]);
		shell("ip link add to%u mtu 9000 master br0 up type veth peer eth0 mtu 9000 netns %d",
		      i, hosts[i]->pid);
		tell(hosts[i], &incast, sizeof(incast));
		tell_number(hosts[i], 2 + i);
	}
	use_interface("br0", 1);
	for (unsigned i = 0; i < incast.hosts; i++) {
		connect_on_wire(hosts[i]);
		connect_all(hosts[i], &incast, ends, i * incast.qps);
		hear_number(hosts[i]);
	}

	start = now_ms();
	for (unsigned i = 0; i < incast.hosts; i++)
		tell_number(hosts[i], 0);
	if (incast.opcode == IBV_WR_RDMA_READ)
		requests = keep_posting(&incast, ends, incast.hosts * incast.qps);
	for (unsigned i = 0; i < incast.hosts; i++)
		requests += hear_number(hosts[i]);

	double seconds = (double)(now_ms() - start) / 1000;

	expect_pattern(ends[0]->buffer, MESSAGE_BYTES, 1);
	return (double)requests * MESSAGE_BYTES / seconds;
}
