/* Building the two hosts. */
#include "roce/hosts.h"

#include <limits.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

void shell(const char *format, ...)
{
	char command[1024] = "unset LD_PRELOAD; ";
	size_t used = strlen(command);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(command + used, sizeof(command) - used, format, arguments);
	va_end(arguments);
	if (system(command))
		fail_with("failed: %s", command + used);
}

static void use_eth0(struct peer *peer, unsigned ipv6_subnet)
{
	int number = is_first(peer) ? 1 : 2;
	char fabric[PATH_MAX];

	shell("printf '%%s\\n' 'link set lo up' 'link set eth0 addrgenmode none' 'link set eth0 up' "
	      "'address add fe80::%d/64 dev eth0 nodad' "
	      "'address add 192.0.2.%d/24 dev eth0' "
	      "'address add 2001:db8:%u::%d/64 dev eth0 nodad' | ip -batch -",
	      number, number, ipv6_subnet, number);
	snprintf(fabric, sizeof(fabric), "%s/fabric-%d", scratch_directory(), number);
	setenv("ANYVERBS_FABRIC", fabric, 1);
	setenv("ANYVERBS_NET", "eth0", 1);
}

void become_host(struct peer *peer)
{
	assert_ok(unshare(CLONE_NEWNET));
	barrier(peer);
	if (is_first(peer))
		shell("ip link add eth0 mtu 9000 type veth peer eth0 mtu 9000 netns %d", peer->pid);
	barrier(peer);
	use_eth0(peer, 0);
	barrier(peer);
}

static void route_between(struct peer *parent)
{
	assert_ok(unshare(CLONE_NEWNET));
	for (int subnet = 1; subnet <= 2; subnet++)
		shell("printf '%%s\\n' 'link add to%d mtu 9000 type veth peer eth0 mtu 9000 netns %d' "
		      "'link set to%d addrgenmode none' 'link set to%d up' "
		      "'address add fe80::ff/64 dev to%d nodad' "
		      "'address add 2001:db8:%d::ff/64 dev to%d nodad' | ip -batch -",
		      subnet, (int)hear_number(parent), subnet, subnet, subnet, subnet, subnet);
	shell("echo 1 >/proc/sys/net/ipv6/conf/all/forwarding");
	barrier(parent);
	idle_until_joined(parent);
}

void become_routed_host(struct peer *peer)
{
	assert_ok(unshare(CLONE_NEWNET));
	barrier(peer);
	if (is_first(peer)) {
		struct peer *router = spawn(route_between);

		tell_number(router, getpid());
		tell_number(router, peer->pid);
		barrier(router);
	}
	barrier(peer);
	use_eth0(peer, is_first(peer) ? 1 : 2);
	shell("ip route add default via fe80::ff dev eth0");
	barrier(peer);
}

struct peer *introduce(struct peer *child, struct peer *other_host)
{
	struct card card;

	hear(child, &card, sizeof(card));
	exchange(other_host, &card, &card, sizeof(card));
	tell(child, &card, sizeof(card));
	barrier(child);
	barrier(other_host);
	return child;
}

pid_t find_daemon(void)
{
	struct sockaddr_un name = {.sun_family = AF_UNIX};
	int length = sprintf(name.sun_path + 1, "anyverbs-keeper-%u", if_nametoindex("eth0"));
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	struct ucred sender = {0};
	char control[CMSG_SPACE(sizeof(sender))];
	struct msghdr reply = {.msg_control = control, .msg_controllen = sizeof(control)};

	/* It answers even a bad request, and the kernel says who answered. */
	setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int));
	if (!connect(fd, (struct sockaddr *)&name,
		     offsetof(struct sockaddr_un, sun_path) + 1 + length) &&
	    send(fd, "", 1, MSG_NOSIGNAL) == 1 && recvmsg(fd, &reply, 0) >= 0 &&
	    reply.msg_controllen)
		memcpy(&sender, CMSG_DATA((struct cmsghdr *)control), sizeof(sender));
	close(fd);
	return sender.pid;
}

void filter(const char *hook, const char *rule)
{
	shell("nft 'add table inet t; add chain inet t %s { type filter hook %s priority 0; }; "
	      "add rule inet t %s udp dport 4791 %s'",
	      hook, hook, hook, rule);
}

void expect_filtered(void)
{
	shell("nft list ruleset | grep -q 'counter packets [1-9]'");
}

void expect_working(struct endpoint *e, uint32_t length)
{
	uint64_t seed = random_number();

	fill_pattern(e->buffer, length, seed);
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .length = length);
	memset(e->buffer, 0, length);
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_READ, .length = length);
	expect_pattern(e->buffer, length, seed);
}
