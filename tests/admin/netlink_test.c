/* The NETLINK_RDMA socket, where the `rdma` command does not reach. */
#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/endpoint.h"

#define SEQUENCE 77

struct question {
	struct nlmsghdr header;
	struct nlattr attribute;
	uint32_t device;
};

static union {
	struct nlmsghdr header;
	char bytes[4096];
} reply;

static int open_socket(void)
{
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_RDMA);

	assert_true(fd >= 0);
	return fd;
}

static struct question question(unsigned command, uint16_t flags, uint32_t device)
{
	return (struct question){{sizeof(struct question), RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command),
				  NLM_F_REQUEST | flags, SEQUENCE, 0},
				 {NLA_HDRLEN + sizeof(device), RDMA_NLDEV_ATTR_DEV_INDEX},
				 device};
}

static void ask(int fd, struct question asked)
{
	assert_int_equal(send(fd, &asked, sizeof(asked), 0), sizeof(asked));
}

static uint16_t next_reply(int fd)
{
	ssize_t length = recv(fd, &reply, sizeof(reply), MSG_DONTWAIT | MSG_TRUNC);

	assert_in_range(length, sizeof(reply.header), sizeof(reply));
	assert_int_equal(reply.header.nlmsg_len, length);
	assert_int_equal(reply.header.nlmsg_seq, SEQUENCE);
	return reply.header.nlmsg_type;
}

static int outcome_of(int fd, struct question asked)
{
	ask(fd, asked);
	while (next_reply(fd) != NLMSG_ERROR)
		continue;
	return -((struct nlmsgerr *)NLMSG_DATA(&reply.header))->error;
}

/* Among the attributes in these bytes, and those nested in the table of regions. */
static unsigned count_regions(const char *at, const char *end)
{
	unsigned count = 0;

	while (at < end) {
		const struct nlattr *attribute = (const void *)at;

		count += attribute->nla_type == RDMA_NLDEV_ATTR_RES_MR_ENTRY;
		at += attribute->nla_type == RDMA_NLDEV_ATTR_RES_MR ? NLA_HDRLEN
								    : NLA_ALIGN(attribute->nla_len);
	}
	return count;
}

TEST_PAIR(netlink__long_dump_has_each_region_of_both_processes)
{
	struct endpoint *e = open_endpoint();
	unsigned each = 2000, listed = 0;
	int fd = open_socket();

	for (unsigned i = 1; i < each; i++)
		register_memory(e->pd, e->buffer, 8, 0);
	barrier(peer);
	ask(fd, question(RDMA_NLDEV_CMD_RES_MR_GET, NLM_F_DUMP | NLM_F_ACK, 0));
	while (next_reply(fd) != NLMSG_DONE)
		listed += count_regions(NLMSG_DATA(&reply.header),
					reply.bytes + reply.header.nlmsg_len);
	assert_int_equal(listed, 2 * each);
	assert_false(is_readable(fd, 0));
}

TEST(netlink__peek_leaves_the_datagram_and_a_short_read_ends_it)
{
	struct sockaddr_nl own, source = {.nl_pid = 1};
	socklen_t length = sizeof(own);
	int fd = open_socket();

	ask(fd, question(RDMA_NLDEV_CMD_GET, 0, 0));
	assert_true(recv(fd, NULL, 0, MSG_PEEK | MSG_TRUNC) > NLMSG_HDRLEN);
	assert_int_equal(recvfrom(fd, &reply, NLMSG_HDRLEN, 0, (struct sockaddr *)&source, &length),
			 NLMSG_HDRLEN);
	assert_int_equal(source.nl_pid, 0);
	assert_ok(getsockname(fd, (struct sockaddr *)&own, &length));
	assert_int_equal(reply.header.nlmsg_pid, own.nl_pid);
	assert_errno(recv(fd, &reply, sizeof(reply), MSG_DONTWAIT) < 0, EAGAIN);
}

TEST(netlink__bad_requests_get_an_error_or_nothing)
{
	struct question asked = question(RDMA_NLDEV_CMD_GET, NLM_F_ACK, 0);
	int fd = open_socket();

	assert_int_equal(outcome_of(fd, asked), 0);
	assert_int_equal(outcome_of(fd, question(RDMA_NLDEV_CMD_GET, 0, 5)), EINVAL);
	assert_int_equal(outcome_of(fd, question(RDMA_NLDEV_CMD_PORT_GET, 0, 0)), EINVAL);
	assert_int_equal(outcome_of(fd, question(RDMA_NLDEV_CMD_SET, 0, 0)), EOPNOTSUPP);
	for (uint16_t length = 0; length < 40; length++) {
		asked.attribute.nla_len = length;
		assert_int_equal(outcome_of(fd, asked), length == 8 ? 0 : EINVAL);
	}
	asked.header.nlmsg_len = UINT32_MAX;
	ask(fd, asked);
	assert_false(is_readable(fd, 0));
}

TEST(netlink__closed_sockets_leave_no_descriptor)
{
	assert_ok(close(open_socket()));

	unsigned before = count_entries("/proc/self/fd");

	for (int i = 0; i < 2000; i++) {
		int fd = open_socket();

		ask(fd, question(RDMA_NLDEV_CMD_GET, 0, 0));
		assert_ok(close(fd));
	}
	wait_until(count_entries("/proc/self/fd") <= before);
}
