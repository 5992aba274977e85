/* Data between two hosts, on good networks and bad. */
#include <netinet/udp.h>
#include <seccomp.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "roce/hosts.h"

#define MEBIBYTE (1 << 20)

static void request_everything(struct endpoint *e, uint32_t window_key)
{
	uint64_t *word = (uint64_t *)e->buffer;

	perform(e, IBV_WC_SUCCESS, IBV_WR_ATOMIC_FETCH_AND_ADD, .compare_add = 40);
	perform(e, IBV_WC_SUCCESS, IBV_WR_ATOMIC_CMP_AND_SWP, .compare_add = 40, .swap = 42);
	perform(e, IBV_WC_SUCCESS, IBV_WR_ATOMIC_FETCH_AND_ADD);
	assert_int_equal(*word, 42);
	expect_working(e, 60001);
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE_WITH_IMM, .length = 0, .immediate = 7);
	fill_pattern(e->buffer, 50003, 1);
	perform(e, IBV_WC_SUCCESS, IBV_WR_SEND_WITH_INV, .length = 50003, .immediate = window_key);
	perform(e, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE, .rkey = window_key);
	expect_stderr(NULL, "wire-access");
}

static uint32_t bind_window(struct endpoint *e)
{
	struct ibv_mw *window = ibv_alloc_mw(e->pd, IBV_MW_TYPE_2);
	struct ibv_send_wr wr = {
		.opcode = IBV_WR_BIND_MW,
		.send_flags = IBV_SEND_SIGNALED,
		.bind_mw = {window,
			    ibv_inc_rkey(window->rkey),
			    {e->mr, e->local.address, 64, IBV_ACCESS_REMOTE_WRITE}}};

	assert_ok(ibv_post_send(e->qp, &wr, &(struct ibv_send_wr *){NULL}));
	expect_completion(e->send_cq, IBV_WC_SUCCESS);
	return wr.bind_mw.rkey;
}

static void try_everything(struct peer *peer, uint8_t gid_index, enum ibv_mtu mtu)
{
	become_host(peer);
	struct endpoint *e = connect_to(peer, .gid_index = gid_index, .mtu = mtu, .psn = 0xfffff0,
					.access = FULL_ACCESS | IBV_ACCESS_MW_BIND);

	if (is_first(peer)) {
		request_everything(e, hear_number(peer));
		return;
	}
	uint32_t key = bind_window(e);

	post_receive(e);
	post_receive(e);
	tell_number(peer, key);
	assert_int_equal(expect_completion(e->recv_cq, IBV_WC_SUCCESS).imm_data, 7);
	assert_int_equal(expect_completion(e->recv_cq, IBV_WC_SUCCESS).invalidated_rkey, key);
	expect_pattern(e->buffer, 50003, 1);
	expect_event(e->context, IBV_EVENT_QP_ACCESS_ERR);
	expect_stderr(NULL, "rkey-unknown");
}

TEST_PAIR(rc__ipv4)
{
	try_everything(peer, IPV4_GID, IBV_MTU_256);
}

TEST_PAIR(rc__ipv6)
{
	try_everything(peer, IPV6_GID, IBV_MTU_4096);
}

TEST_PAIR(rc__link_local)
{
	try_everything(peer, LINK_LOCAL_GID, IBV_MTU_1024);
}

static void expect_datagram(struct endpoint *e, const union ibv_gid *dest)
{
	struct ibv_wc wc = expect_completion(e->recv_cq, IBV_WC_SUCCESS);
	size_t size = av_gid_is_ipv4(dest) ? 4 : 16;

	assert_int_equal(wc.byte_len, GRH_BYTES + 100);
	assert_int_equal(wc.src_qp, e->remote.qpn);
	assert_true(wc.wc_flags & IBV_WC_GRH);
	assert_int_equal(wc.sl, av_gid_is_ipv4(dest) ? 2 : 1);
	assert_memory_equal(e->buffer + GRH_BYTES - 2 * size, e->remote.gid.raw + 16 - size, size);
	assert_memory_equal(e->buffer + GRH_BYTES - size, dest->raw + 16 - size, size);
	expect_pattern(e->buffer + GRH_BYTES, 100, 1);
}

static void try_datagrams(struct peer *peer, uint8_t gid_index, const char *group_address)
{
	become_host(peer);
	struct endpoint *e = connect_to(peer, .type = IBV_QPT_UD, .gid_index = gid_index);
	union ibv_gid group = gid_of(group_address);
	struct ibv_ah_attr path = path_of(e);
	uint8_t *message = e->buffer + 4096;

	post_receive(e);
	post_receive(e);
	post_receive(e);
	assert_ok(ibv_attach_mcast(e->qp, &group, 0));
	barrier(peer);
	if (is_first(peer)) {
		path.grh.dgid = group;
		fill_pattern(message, 100, 1);
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .local = message, .length = 100);
		barrier(peer);
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .local = message, .length = 100,
			.qpn = 0xffffff, .ah = ibv_create_ah(e->pd, &path));
		expect_completion(e->recv_cq, IBV_WC_SUCCESS); /* its own copy */
	} else {
		expect_datagram(e, &e->local.gid);
		barrier(peer);
		expect_datagram(e, &group);
	}
	expect_no_completion(e->recv_cq);
	assert_ok(ibv_detach_mcast(e->qp, &group, 0));
}

TEST_PAIR(ud__ipv4)
{
	try_datagrams(peer, IPV4_GID, "239.255.77.1");
}

TEST_PAIR(ud__ipv6)
{
	try_datagrams(peer, IPV6_GID, "ff15::77");
}

/* Without GSO on the way, the rule sees each packet by itself. */
TEST_PAIR(loss__a_gibibyte_arrives_intact)
{
	const uint32_t piece = 32 * MEBIBYTE;

	become_host(peer);
	shell("ethtool -K eth0 tx-udp-segmentation off");
	filter("input", "numgen random mod 100 0 counter drop");
	struct endpoint *e = connect_on_wire(peer, .size = piece, .mtu = IBV_MTU_4096);

	for (uint64_t i = 0; i < 32; i++) {
		bool reading = i % 2;

		if (is_first(peer) != reading)
			fill_pattern(e->buffer, piece, i);
		barrier(peer);
		if (is_first(peer))
			perform(e, IBV_WC_SUCCESS, reading ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
				.length = piece);
		barrier(peer);
		if (is_first(peer) == reading)
			expect_pattern(e->buffer, piece, i);
	}
	expect_filtered();
}

TEST_PAIR(partition__ends_when_the_timeout_says)
{
	become_host(peer);
	struct endpoint *e = connect_on_wire(peer, .timeout = 14, .retry_count = 3);

	if (!is_first(peer))
		return;
	expect_working(e, 8);
	filter("input", "drop");

	uint64_t start = now_ms();

	perform(e, IBV_WC_RETRY_EXC_ERR, IBV_WR_RDMA_WRITE);
	assert_in_range(now_ms() - start, 4 * 67, 4 * 67 + 1000);
	expect_stderr(NULL, "wire-peer-lost");
}

TEST_PAIR(congestion__a_marked_packet_earns_a_notice)
{
	become_host(peer);
	filter("input", is_first(peer) ? "@th,64,8 0x81 counter" : "ip ecn ect0 ip ecn set ce");
	struct endpoint *e = connect_on_wire(peer);

	if (!is_first(peer))
		return;
	expect_working(e, 60000);
	expect_filtered();
}

TEST_PAIR(faults__are_survived, .env = "ANYVERBS_FAULT=loss=5%,duplicate=5%,reorder=5%,corrupt=5%")
{
	become_host(peer);
	struct endpoint *e = connect_on_wire(peer, .gid_index = IPV6_GID);

	if (!is_first(peer))
		return;
	for (uint64_t i = 0; i < 200; i++) {
		perform(e, IBV_WC_SUCCESS, IBV_WR_ATOMIC_FETCH_AND_ADD, .compare_add = 1);
		assert_memory_equal(e->buffer, &i, sizeof(i));
	}
	for (unsigned i = 0; i < 10; i++)
		expect_working(e, 60000);
}

/* Sends datagrams numbered from 0, and counts what the second host makes of them. */
struct counts {
	unsigned arrived, repeated, late;
};

static struct counts count_datagrams(struct peer *peer)
{
	become_host(peer);
	struct endpoint *e =
		connect_to(peer, .type = IBV_QPT_UD, .gid_index = IPV6_GID, .depth = 128);
	struct counts counts = {0}, theirs;
	int64_t last = -1;
	struct ibv_wc wc;

	for (unsigned i = 0; i < 128; i++)
		post_receive(e);
	barrier(peer);
	for (uint32_t i = 0; is_first(peer) && i < 60; i++)
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND_WITH_IMM, .immediate = i, .length = 1000);
	barrier(peer);
	for (uint64_t end = now_ms() + 200; now_ms() < end; sleep_ms(1))
		for (; ibv_poll_cq(e->recv_cq, 1, &wc) > 0; last = wc.imm_data) {
			counts.arrived++;
			counts.repeated += wc.imm_data == last;
			counts.late += wc.imm_data < last;
		}
	exchange(peer, &counts, &theirs, sizeof(counts));
	return is_first(peer) ? theirs : counts;
}

TEST_PAIR(faults__lose, .env = "ANYVERBS_FAULT=loss=50%")
{
	assert_in_range(count_datagrams(peer).arrived, 15, 45);
}

TEST_PAIR(faults__corrupt, .env = "ANYVERBS_FAULT=corrupt=50%")
{
	assert_in_range(count_datagrams(peer).arrived, 15, 45);
}

TEST_PAIR(faults__duplicate, .env = "ANYVERBS_FAULT=duplicate=50%")
{
	assert_in_range(count_datagrams(peer).repeated, 15, 45);
}

TEST_PAIR(faults__reorder, .env = "ANYVERBS_FAULT=reorder=50%")
{
	struct counts counts = count_datagrams(peer);

	assert_int_equal(counts.arrived, 60);
	assert_in_range(counts.late, 8, 30);
}

/* Linux refuses GSO on a socket without checksums, as it does on a device without offload. */
TEST_PAIR(gso__has_a_fallback)
{
	unsigned sockets = 0;

	become_host(peer);
	struct endpoint *e = connect_on_wire(peer, .retry_count = 0);

	if (!is_first(peer))
		return;
	expect_working(e, 8);
	for (int fd = 0; fd < 1024; fd++)
		if (!getsockopt(fd, IPPROTO_UDP, UDP_SEGMENT, &(int){0}, &(socklen_t){sizeof(int)}))
			sockets += !setsockopt(fd, SOL_SOCKET, SO_NO_CHECK, &(int){1}, sizeof(int));
	assert_int_not_equal(sockets, 0);
	expect_working(e, 60000);
}

/* Each side polls its CQ for a while, and then only watches its memory. */
static void play_ping_pong(struct peer *peer, struct endpoint *e)
{
	_Atomic uint64_t *theirs = (_Atomic uint64_t *)e->buffer;
	uint64_t *ours = (uint64_t *)e->buffer + 1;

	for (*ours = 1; *ours <= 200; ++*ours) {
		if (!is_first(peer))
			wait_until(*theirs == *ours);
		perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .local = ours);
		wait_until(*theirs >= *ours);
	}
}

TEST_PAIR(target__is_served_while_it_spins_on_memory)
{
	become_host(peer);
	play_ping_pong(peer, connect_on_wire(peer));
}

/* As at fs.epoll.max_user_watches. */
static void refuse_new_watches(void)
{
	scmp_filter_ctx rules = seccomp_init(SCMP_ACT_ALLOW);

	assert_ok(seccomp_attr_set(rules, SCMP_FLTATR_CTL_TSYNC, 1));
	assert_ok(seccomp_rule_add(rules, SCMP_ACT_ERRNO(ENOSPC), SCMP_SYS(epoll_ctl), 1,
				   SCMP_A1(SCMP_CMP_EQ, EPOLL_CTL_ADD)));
	assert_ok(seccomp_load(rules));
	seccomp_release(rules);
}

TEST_PAIR(target__is_served_when_epoll_has_no_room)
{
	become_host(peer);
	struct endpoint *e = connect_on_wire(peer);

	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_READ, .length = 0);
	refuse_new_watches();
	barrier(peer);
	play_ping_pong(peer, e);
}

/* The traffic on the other QP has the socket lent to a poller, which then stops polling. */
TEST_PAIR(early__a_packet_that_came_before_rtr_is_dropped)
{
	become_host(peer);
	struct endpoint *busy = connect_on_wire(peer);

	for (int round = 0; round < 20; round++) {
		struct endpoint *e =
			connect_on_wire(peer, .type = IBV_QPT_UC,
					.state = is_first(peer) ? IBV_QPS_RTS : IBV_QPS_INIT);

		post_receive(e);
		for (int i = 0; i < 10; i++)
			perform(busy, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
		barrier(peer);
		if (is_first(peer))
			perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
		barrier(peer);
		advance_to(e, IBV_QPS_RTS);
		expect_no_completion(e->recv_cq);
	}
}

static bool is_udp_socket(int fd)
{
	int protocol = 0;

	getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof(protocol)});
	return protocol == IPPROTO_UDP;
}

TEST_PAIR(sockets__are_left_alone_once_the_program_has_their_numbers)
{
	become_host(peer);
	struct endpoint *e = connect_on_wire(peer, .timeout = 16, .retry_count = 1);
	unsigned taken = 0;
	char text[8];
	int ends[2];

	if (!is_first(peer))
		return;
	assert_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
	expect_working(e, 100);
	for (int fd = 0; fd < 1024; fd++)
		taken += is_udp_socket(fd) && dup2(ends[0], fd) == fd;
	assert_int_equal(taken, 2);
	sleep_ms(1);
	assert_int_equal(write(ends[1], "mine", 4), 4);
	perform(e, IBV_WC_RETRY_EXC_ERR, IBV_WR_RDMA_WRITE);

	clock_t before = clock();

	sleep_ms(200); /* an engine that watched the program's socket would spin on its text */
	assert_in_range(clock() - before, 0, CLOCKS_PER_SEC / 20);
	assert_int_equal(read(ends[0], text, sizeof(text)), 4);
	assert_errno(read(ends[1], text, sizeof(text)) < 0, EAGAIN);
}

TEST_PAIR(idle__uses_no_cpu)
{
	struct rusage before, after;

	become_host(peer);
	struct endpoint *e = connect_on_wire(peer);

	if (is_first(peer))
		expect_working(e, 60000);
	barrier(peer);
	sleep_ms(100);
	getrusage(RUSAGE_SELF, &before);
	sleep_ms(200);
	getrusage(RUSAGE_SELF, &after);
	assert_in_range(after.ru_nvcsw - before.ru_nvcsw, 0, 6);
}

TEST_PAIR(rkeys__differ_between_runs_and_follow_no_stride)
{
	become_host(peer);
	struct endpoint *e = open_on_wire();
	uint32_t last = e->mr->rkey, changing_bits = 0;
	uint64_t digest = last;

	for (unsigned i = 0; i < 64; i++) {
		uint32_t key = register_memory(e->pd, e->buffer, 64, FULL_ACCESS)->rkey;

		changing_bits |= key ^ last;
		digest = digest * 31 + key;
		last = key;
	}
	assert_in_range(__builtin_popcount(changing_bits), 24, 32);
	assert_int_not_equal(exchange_number(peer, digest), digest);
}
